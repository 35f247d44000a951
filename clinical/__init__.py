"""Frozen values and pure rules: patient, eye, measurement, the join and the report."""

PRODUCT = "opticdisc"
VERSION = "0.1.0"
