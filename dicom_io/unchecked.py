"""Writing values that came from elsewhere and may break DICOM's rules."""

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement


def put(dataset: Dataset, **values: object) -> Dataset:
    """Set attributes unchecked: pydicom's warnings would quote them in the log."""
    for keyword, value in values.items():
        dataset.add(
            DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE)
        )
    return dataset
