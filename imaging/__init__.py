"""Picture formats that come both inside DICOM and as plain files."""
