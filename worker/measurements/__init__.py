"""The routes by which measurements arrive: files, DICOM, HL7 and the hospital's database."""
