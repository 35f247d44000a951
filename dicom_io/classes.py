"""The SOP classes and transfer syntaxes that are understood."""

from pydicom import uid

PHOTOGRAPH_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)

MEASUREMENT_CLASSES = (
    uid.OphthalmicVisualFieldStaticPerimetryMeasurementsStorage,
    uid.AutorefractionMeasurementsStorage,
    uid.SubjectiveRefractionMeasurementsStorage,
    uid.EncapsulatedPDFStorage,
)

TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
)
