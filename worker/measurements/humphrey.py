"""The XML that a Humphrey Field Analyzer exports for medical records."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from clinical.errors import UnreadableError
from clinical.measurements import Measurement
from clinical.records import Cells, Column

SOURCE = "Humphrey XML"
_LARGEST_BYTES = 20_000_000  # an export is 13 kB, or a few MB with its printout inside
_ELEMENTS = {
    Column.PATIENT_ID: "patient_id",
    Column.ISSUER: "issuer_of_patient_id",
    Column.BIRTH_DATE: "patients_birth_date",
    Column.EYE: "laterality",
    # The study, series and instance are dated and named anew at each export.
    Column.DATE: "test_date",
    Column.TIME: "test_time",
    Measurement.MD: "mean_deviation",
}


def read(path: Path) -> list[Cells]:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise UnreadableError("the XML is far larger than a Humphrey export; export it again")
        root = ElementTree.fromstring(path.read_bytes().lstrip(), forbid_dtd=True)
    except OSError as error:
        raise UnreadableError(f"cannot read the file: {error.strerror}") from None
    except (ParseError, ValueError, LookupError) as error:
        raise UnreadableError(f"the XML is damaged ({error}); export it again") from None
    if tests := root.findall(".//{*}CZM_HFA_EMR_IOD"):
        return [_cells(test) for test in tests]
    raise UnreadableError("this XML is no Humphrey EMR export; export that, or a table")


def _cells(test: Element) -> Cells:
    def text(name: str) -> str:
        return test.findtext(f".//{{*}}{name}", "").strip()

    def errors(name: str) -> str:
        counted = text(f"{name}_trials") and f"{text(f'{name}_errors')}/{text(f'{name}_trials')}"
        return text(f"{name}_percent") or counted

    cells: dict[str, str] = {column: text(name) for column, name in _ELEMENTS.items()}
    return cells | {
        Column.DEVICE: f"Humphrey {text('manufacturers_model_name')}",
        Column.FIELD_PATTERN: f"{text('test_name')} {text('stimulus_color')}"
        if text("test_name")
        else "",
        Column.FIXATION_LOSSES: errors("fixation"),
        Column.FALSE_POSITIVES: errors("false_positive"),
        Column.FALSE_NEGATIVES: errors("false_negative"),
    }
