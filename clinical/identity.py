"""When two patient ids mean one person: issuers, their aliases and merges."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from clinical.patient import PatientId


@dataclass(frozen=True)
class Merge:
    retired: PatientId
    surviving: PatientId


@dataclass(frozen=True, kw_only=True)
class Identities:
    """What is known about a handful of related ids."""

    aliases: Sequence[Sequence[str]] = ()  # each group names one issuer
    known: Collection[PatientId] = ()  # every id and issuer pair seen, from any route
    merges: Sequence[Merge] = ()  # oldest first

    def issuer(self, name: str) -> str:
        """The one name that stands for an issuer and its aliases."""
        return next((group[0] for group in self.aliases if name in group), name)

    def survivor(self, patient: PatientId) -> PatientId:
        """The id that the patient goes by after every merge."""
        # The newest merge that names an id decides, so merging back undoes a merge.
        followed: set[int] = set()
        while True:
            newest = max(self._merges_naming(patient), default=None)
            if newest is None or newest in followed:
                return patient
            merge = self.merges[newest]
            if self._equal(merge.surviving, patient):
                return patient
            followed.add(newest)
            patient = merge.surviving

    def person(self, patient: PatientId) -> PatientId:
        """One spelling for all ids of a person: after merges, under the issuer's first name."""
        survivor = self.survivor(patient)
        issuers = self._issuers(survivor.id, patient)
        only = issuers.pop() if len(issuers) == 1 else ""
        return PatientId(survivor.id, self.issuer(survivor.issuer) or only)

    def same(self, one: PatientId, other: PatientId) -> bool:
        return self._equal(self.survivor(one), self.survivor(other))

    def _merges_naming(self, patient: PatientId) -> Iterable[int]:
        for index, merge in enumerate(self.merges):
            if self._equal(merge.retired, patient) or self._equal(merge.surviving, patient):
                yield index

    def _equal(self, one: PatientId, other: PatientId) -> bool:
        if not one.id or one.id != other.id:
            return False
        if one.issuer and other.issuer:
            return self.issuer(one.issuer) == self.issuer(other.issuer)
        return len(self._issuers(one.id, one, other)) <= 1

    def _issuers(self, patient_id: str, *also: PatientId) -> set[str]:
        merged = (key for merge in self.merges for key in (merge.retired, merge.surviving))
        seen = (*self.known, *merged, *also)
        return {self.issuer(key.issuer) for key in seen if key.id == patient_id and key.issuer}
