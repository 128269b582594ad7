"""The rule of patient identity, on which validation sets, folds, intervals and leak checks depend.

Within a data set, an id is one patient at every site, as it is for the split that `rsc prepare` draws. Two data sets
share a patient if they have the same corpus, and the same id at the same site or with no site in both.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from shards.corpora.fields import patient_key


class PatientRecord(NamedTuple):
    """One id at one site of one data set."""

    source: int
    """The index of the data set."""
    corpus: str
    site: str
    """Empty if unknown."""
    patient_id: str

    @property
    def qualified_id(self) -> str:
        """CORPUS/SITE/ID, which is the same in every catalog. `patients.json` stores these."""
        return f"{self.corpus}/{patient_key(self.site)}/{patient_key(self.patient_id)}"

    @property
    def display_name(self) -> str:
        return f"{self.source + 1}/{self.patient_id}" if self.source else self.patient_id


def link_patients(records: Sequence[PatientRecord]) -> list[int]:
    """Return the patient number of each record, counted from 0 in order of first occurrence.

    A patient is a connected component of the records, found by union-find.
    """
    parents = list(range(len(records)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_index: dict[Hashable, int] = {}
    for index, record in enumerate(records):
        for key in ((record.source, patient_key(record.patient_id)), record.qualified_id):
            parents[find_root(index)] = find_root(first_index.setdefault(key, index))
    numbers: dict[int, int] = {}
    return [numbers.setdefault(find_root(index), len(numbers)) for index in range(len(records))]
