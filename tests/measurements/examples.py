"""Messages and objects as devices and interface engines send them."""

import socket
from contextlib import contextmanager

import hl7
from pydicom import Dataset, FileMetaDataset, uid

from hl7_io.mllp import Channel

MD_RIGHT, MD_LEFT, GLOBAL_RIGHT, TI_RIGHT = "111632-6", "111631-8", "86301-9", "86287-0"


def header(kind, control="1", processing="P", rest=""):
    return f"MSH|^~\\&|EHR|CLINIC|||20260302120000||{kind}|{control}|{processing}|2.5.1{rest}"


def obx(code, value, unit="", status="F", sub_id="", kind="NM"):
    return f"OBX|1|{kind}|{code}^^LN|{sub_id}|{value}|{unit}|||||{status}"


def oru(*results, patient="P", order="O1", taken="202603020900", status="F", **msh):
    request = "|".join(["OBR", "1", "", order, "VF", "", "", taken, *[""] * 17, status])
    segments = [
        header("ORU^R01^ORU_R01", **msh),
        f"PID|1||{patient}||Example^Patient",
        request,
        *results,
    ]
    return "\r".join(segments) + "\r"


def merge(retired, surviving, event="A40", **msh):
    return f"{header(f'ADT^{event}', **msh)}\rPID|1||{surviving}\rMRG|{retired}\r"


@contextmanager
def engine(port, tls=None):
    """Gives a function that sends a message and returns the answer, as `hl7` reads it."""
    with socket.create_connection(("127.0.0.1", port), 10) as plain:
        connection = tls.wrap_socket(plain, server_hostname="127.0.0.1") if tls else plain
        channel = Channel(connection, 1 << 20)

        def send(message):
            channel.write(message.encode() if isinstance(message, str) else message, 10)
            answer = channel.read(30)
            return answer and hl7.parse(answer.decode("latin-1"))

        with connection:
            yield send


def code(answer):
    return str(answer.segment("MSA")[1])


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def instance(sop_class, patient="P", **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        PatientID=patient,
        StudyDate="20260302",
        StudyTime="091500",
        Manufacturer="Carl Zeiss Meditec",
    )
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def visual_field(md=-2.1, pattern="111800", losses=1, positives=3, **attributes):
    protocol = [item(CodeValue=c, CodingSchemeDesignator="DCM") for c in ("111815", pattern)]
    results = {
        "MeasurementLaterality": "R",
        "PerformedProtocolCodeSequence": protocol,
        "ResultsNormalsSequence": [item(GlobalDeviationFromNormal=md)],
        "FixationSequence": [
            item(FixationCheckedQuantity=15, PatientNotProperlyFixatedQuantity=losses)
        ],
        "VisualFieldCatchTrialSequence": [item(FalsePositivesEstimate=positives)],
    }
    sop_class = uid.OphthalmicVisualFieldStaticPerimetryMeasurementsStorage
    return instance(sop_class, **results | attributes)


def humphrey_report(md="-3.25", test="Central 24-2 Threshold Test", positives="2"):
    dataset = instance(uid.EncapsulatedPDFStorage, Laterality="L", EncapsulatedDocument=b"%PDF")
    dataset.private_block(0x7717, "ANOTHER MAKER", create=True).add_new(0x16, "DS", "5")
    block = dataset.private_block(0x7717, "99CZM_HFA_EMR_2", create=True)
    block.add_new(0x01, "LO", test)
    block.add_new(0x08, "IS", "15")
    block.add_new(0x09, "IS", "1")
    block.add_new(0x10, "DS", positives)
    block.add_new(0x16, "DS", md)
    return dataset


def refraction(kind="Autorefraction"):
    cylinder = [item(CylinderPower=-1.5, CylinderAxis=90)]
    eyes = {
        f"{kind}RightEyeSequence": [item(SpherePower=-2.0, CylinderSequence=cylinder)],
        f"{kind}LeftEyeSequence": [item(SpherePower=0.0)],
    }
    return instance(getattr(uid, f"{kind}MeasurementsStorage"), **eyes)
