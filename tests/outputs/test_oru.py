import base64
from dataclasses import replace

import hl7
import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from pydantic import ValidationError

from clinical.assessment import Finding
from clinical.patient import Eye
from tests.outputs.examples import (
    PATIENT,
    STUDY,
    ehr,
    graded,
    rendered,
    report,
    revised,
    ungradable,
)


def oru(report, previous=None, codec="utf-8", **options):
    [output] = rendered(report, ehr(**options), previous)
    message = hl7.parse(output.data.decode(codec))
    assert message["MSH.10"] == output.uid
    return message


def results(message):
    """Value and status by code and sub-ID, which must tell every OBX apart."""
    segments = message.segments("OBX")
    found = {(str(s[3]).split("^")[0], str(s[4])): (str(s[5]), str(s[11])) for s in segments}
    assert len(found) == len(segments)
    return found


def text(message):
    return " ".join(message.unescape(str(s[5])) for s in message.segments("OBX") if s[2][0] == "TX")


def test_each_eye_carries_its_own_figures_and_nothing_stands_for_missing():
    message = oru(report())
    found = results(message)
    assert found["FINDING", "R"][0].startswith("GLAUCOMATOUS^")
    assert found["FINDING", "L"][0].startswith("SUSPECT^")
    assert found["P_GLAUCOMATOUS", "R"] == ("0.83", "P")
    assert (found["86301-9", "R"][0], found["86290-4", "L"][0]) == ("69", "98")
    assert found["111632-6", "R"][0] == "-4.62"
    assert ("111631-8", "L") not in found
    assert found["113014", ""][0] == STUDY.uid
    for expected in ("Missing: HRT", "2024-01-05 (more than 180", "simulated", "prevalence of 35%"):
        assert expected in text(message)


def test_the_message_is_valid_v251():
    [output] = rendered(report(), ehr())
    message = parse_message(output.data.decode(), validation_level=VALIDATION_LEVEL.STRICT)
    assert message.validate()
    assert message.name == "ORU_R01"


def test_delimiters_and_control_characters_stay_text():
    nasty = "a|b&c~d\\F\\e\\"
    patient = replace(PATIENT, id=f"0^{nasty}", name=f"{nasty}^Pa\rti\x1cent^M^Dr^Jr")
    message = oru(report(patient=patient, notes=(f"^{nasty}",)))
    assert message["PID.3.1.1"] == f"0^{nasty}"
    name = [message[f"PID.5.1.{n}"] for n in range(1, 6)]
    assert name == [nasty, "Pa ti ent", "M", "Jr", "Dr"]
    assert f"Note: ^{nasty}" in text(message)


def test_a_revision_keeps_its_identities_and_deletes_what_it_dropped():
    first = report()
    second = revised(first, eyes=(first.eyes[0], ungradable(Eye.LEFT, 3)))
    before, after = oru(first), oru(second, first)
    assert after["OBR.3"] == before["OBR.3"]
    assert after["MSH.10"] != before["MSH.10"]
    assert after["OBR.25"] == "P"
    assert results(after).keys() >= results(before).keys()
    assert results(after)["FINDING", "L"] == ('""', "D")
    assert results(after)["FINDING", "R"] == results(before)["FINDING", "R"]
    assert "out of focus" in results(after)["NO_FINDING", "L"][0]


def test_a_withdrawal_marks_all_that_was_sent_as_wrong_and_repeats_no_finding():
    first = report()
    message = oru(revised(first, withdrawn="wrong patient"), first)
    assert results(message).keys() == results(oru(first)).keys()
    assert {status for _, status in results(message).values()} == {"W"}
    assert "WITHDRAWN" in text(message)
    assert "-looking" not in str(message)


def test_eyes_in_doubt_are_kept_apart_and_flagged():
    right = graded(Eye.RIGHT, Finding.SUSPECT, 1)
    right = replace(right, disc=replace(right.disc, shown_eye=Eye.LEFT))
    message = oru(report(right, graded(None, Finding.SUSPECT, 2), graded(None, Finding.SUSPECT, 3)))
    assert len([key for key in results(message) if key[0] == "WARNING"]) == 3
    assert "shows a left eye" in results(message)["WARNING", "R"][0]
    assert "(photograph only)" in text(message)


def test_site_options():
    first = report(study=replace(STUDY, accession="A1", placer_order="P1"), order_id="F1")
    options = {
        "receiving_application": "EHR^2.25.5^ISO",
        "processing_id": "T",
        "status": "F",
        "codes": {"service": "S^Disc^L", "finding_left": "FL^Left^L", "suspect": "B^Big^L"},
        "pdf": True,
        "pdf_type": "AP",
    }
    message = oru(first, **options)
    fields = ("MSH.5.1.2", "MSH.11", "OBR.2", "OBR.3", "OBR.4", "OBR.18", "OBR.25")
    assert [message[field] for field in fields] == ["2.25.5", "T", "P1", "F1", "S", "A1", "F"]
    assert results(message)["FL", "L"] == ("B^Big^L", "F")
    *head, data = results(message)["PDF", ""][0].split("^")
    assert (head, base64.b64decode(data)[:5]) == (["", "AP", "PDF", "Base64"], b"%PDF-")
    assert oru(revised(first), first, **options)["OBR.25"] == "C"


@pytest.mark.parametrize(
    "options",
    [
        {"codes": {"fnding": "X"}},
        {"codes": {"md": "X", "model": "X^Y"}},
        {"sending_facility": "A|B"},
    ],
)
def test_options_that_would_spoil_the_message_are_refused(options):
    with pytest.raises(ValidationError):
        ehr(**options)


def test_a_narrow_character_set_may_change_a_name_but_never_an_id():
    named = report(patient=replace(PATIENT, name="Exämple^Patiěnt｜例"))
    assert oru(named)["PID.5.1.2"] == "Patiěnt｜例"
    latin = oru(named, codec="latin-1", character_set="8859/1")
    assert (latin["MSH.18"], str(latin.segment("PID")[5])) == ("8859/1", "Exämple^Patient??")
    assert "69 um" in text(oru(named, codec="ascii", character_set="ASCII"))
    message = oru(report(patient=replace(PATIENT, id="Ж7")), character_set="ASCII")
    assert (message["MSH.18"], message["PID.3"]) == ("UNICODE UTF-8", "Ж7")


def test_an_unknown_name_does_not_clear_the_charts():
    message = oru(report(patient=replace(PATIENT, name="")))
    assert str(message.segment("PID")[5]) == "^^^^^^U"
