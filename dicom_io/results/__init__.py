"""A report as DICOM objects: SR, Encapsulated PDF, Secondary Capture and Segmentation."""
