"""The join never crosses patient, issuer, eye or window, and ignores the order of arrival."""

import datetime as dt
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from clinical.identity import Identities, Merge
from clinical.join import join
from clinical.measurements import Exam, ExamKind, Measurement
from clinical.patient import Eye, Patient, PatientId
from tests.measurements.desk import HEADER, Desk, seeded

DAY, WINDOW = dt.date(2024, 6, 1), 180
ALIASES = [["A", "ALPHA"]]
IDS = st.builds(
    PatientId, st.sampled_from(["7", "7", "007"]), st.sampled_from(["", "A", "ALPHA", "B"])
)
BIRTHS = st.sampled_from(
    [None, None, dt.date(1950, 1, 1), dt.date(1950, 1, 1), dt.date(1960, 1, 1)]
)
DAYS = st.sampled_from([-181, -180, -3, 0, 3, 180, 181]).map(lambda n: DAY + dt.timedelta(n))


@st.composite
def exams(draw):
    kind = draw(st.sampled_from([ExamKind.FIELD, ExamKind.RNFL]))
    return Exam(
        patient=draw(IDS),
        eye=draw(st.sampled_from(Eye)),
        kind=kind,
        date=draw(DAYS),
        time=draw(st.sampled_from([None, dt.time(9), dt.time(15)])),
        birth_date=draw(BIRTHS),
        values=draw(
            st.dictionaries(
                st.sampled_from(kind.measurements),
                st.sampled_from([3.0, 4.0]),
                min_size=1,
                max_size=2,
            )
        ),
        source="test",
        refusal=draw(st.sampled_from([None, None, None, "unreliable"])),
    )


def joined(key, born, candidates, merges=()):
    known = {key, *(exam.patient for exam in candidates)}
    identities = Identities(aliases=ALIASES, known=known, merges=merges)
    patient = Patient(id=key.id, issuer=key.issuer, birth_date=born)
    return join(patient, Eye.RIGHT, DAY, candidates, identities, WINDOW)


def field(days=0, patient=PatientId("7"), **fields):  # noqa: B008
    date, values = DAY + dt.timedelta(days), {Measurement.MD: -1.0}
    exam = Exam(
        patient=patient, eye=Eye.RIGHT, kind=ExamKind.FIELD, date=date, values=values, source="test"
    )
    return replace(exam, **fields)


@seeded(300)
@given(IDS, BIRTHS, st.lists(exams(), max_size=8))
def test_the_join_never_crosses_patient_issuer_eye_or_window(key, born, candidates):
    used = joined(key, born, candidates).used
    keys = [key, *(exam.patient for exam in candidates if exam.patient.id == key.id)]
    issuers = {each.issuer[0] for each in keys if each.issuer}
    assert len({exam.kind for exam in used}) == len(used)
    for exam in used:
        assert exam in candidates
        assert (exam.patient.id, exam.eye, exam.refusal) == (key.id, Eye.RIGHT, None)
        assert len(issuers) <= 1 or exam.patient.issuer[:1] == key.issuer[:1] != ""
        assert abs((exam.date - DAY).days) <= WINDOW
    assert len({born, *(exam.birth_date for exam in used)} - {None}) <= 1


@seeded(200)
@given(st.lists(exams(), max_size=8))
def test_the_nearest_reliable_exam_is_never_missed(drawn):
    key = PatientId("7", "A")
    candidates = [replace(exam, patient=key, birth_date=None) for exam in drawn]
    result = joined(key, None, candidates)
    used = {exam.kind: exam for exam in result.used}
    right = [exam for exam in candidates if exam.eye is Eye.RIGHT]
    assert len(used) + len(result.passed_over) == len(right)
    for exam in right:
        if not exam.refusal and abs((exam.date - DAY).days) <= WINDOW:
            assert abs(used[exam.kind].date - DAY) <= abs(exam.date - DAY)


@seeded(200)
@given(
    IDS,
    BIRTHS,
    st.lists(exams(), max_size=8),
    st.lists(st.builds(Merge, IDS, IDS), max_size=3),
    st.randoms(),
)
def test_the_join_ignores_the_order_of_exams(key, born, candidates, merges, chance):
    shuffled = chance.sample(candidates, len(candidates))
    assert joined(key, born, candidates, merges) == joined(key, born, shuffled, merges)


@seeded(12)
@given(
    st.lists(exams(), min_size=2, max_size=5, unique_by=lambda e: (e.kind, e.date, e.time)),
    st.randoms(),
)
def test_the_store_ignores_the_order_of_arrival(tmp_path_factory, drawn, chance):
    def through_the_store(arriving):
        with Desk(tmp_path_factory.mktemp("site")) as desk:
            for e in arriving:
                row = [
                    e.patient.id,
                    "R",
                    e.date,
                    e.time or "",
                    e.patient.issuer,
                    *e.values.values(),
                ]
                desk.load(f"{HEADER},time,issuer,{','.join(e.values)}", ",".join(map(str, row)))
            return joined(PatientId("7", "A"), None, desk.history("7").exams)

    assert through_the_store(drawn) == through_the_store(chance.sample(drawn, len(drawn)))


@seeded(300)
@given(st.lists(st.builds(Merge, IDS, IDS), max_size=4), IDS, IDS, IDS)
def test_being_the_same_person_is_symmetric_and_transitive(merges, a, b, c):
    same = Identities(aliases=ALIASES, known={a, b, c}, merges=merges).same
    assert same(a, b) == same(b, a)
    assert same(a, c) or not (same(a, b) and same(b, c))


def test_on_one_day_the_latest_and_between_two_days_the_earlier():
    morning, noon = field(-3, time=dt.time(9)), field(-3, time=dt.time(12))
    assert joined(PatientId("7"), None, [field(3), noon, morning]).used == (noon,)


def test_a_merge_brings_the_exams_along_and_merging_again_moves_them():
    old, new, other = PatientId("7"), PatientId("8"), PatientId("9")
    exam = field(patient=old)
    assert joined(new, None, [exam], [Merge(old, new)]).used == (exam,)
    assert joined(new, None, [exam], [Merge(old, new), Merge(old, other)]).used == ()
    assert joined(old, None, [exam], [Merge(old, new), Merge(new, old)]).used == (exam,)
