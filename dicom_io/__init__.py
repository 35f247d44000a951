"""Listening, reading photographs and measurements, writing and sending results."""

import logging
import warnings

import pydicom.config

# Real cameras write invalid values, and pydicom's complaints quote them, names included.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
warnings.filterwarnings("ignore", module="pydicom")
for _library in ("pydicom", "pynetdicom", "highdicom"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)
