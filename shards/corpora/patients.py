"""Keeping each patient of a table on one side of the split."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from shards.console import note
from shards.corpora.fields import patient_key
from shards.cycles import ABNORMAL, LABELS, POOR_QUALITY, Recording, stratified_share
from shards.errors import Problems

if TYPE_CHECKING:
    from shards.dataset import Dataset


class Known(NamedTuple):
    """A patient of the data set that a table is added to."""

    patient: str
    split: str


def of_dataset(dataset: "Dataset") -> dict[str, Known]:
    """By `patient_key`."""
    found: dict[str, Known] = {}
    for index in (dataset.index(), dataset.recording_index()):
        for row in index.group_by(["patient", "split"], use_threads=False).aggregate([]).to_pylist():
            if row["patient"]:
                found.setdefault(patient_key(row["patient"]), Known(**row))
    return found


def assign(
    recordings: list[Recording], known: dict[str, Known], test_share: float, seed: int, problems: Problems
) -> list[Recording]:
    """The recordings with a split each: the table's, that of a `known` patient, or one that is drawn."""
    has_splits = any(one.split for one in recordings)
    recordings = [_as_known(one, known.get(patient_key(str(one.patient))), problems) for one in recordings]
    _check(recordings, problems)
    if has_splits:
        return recordings
    new = [one for one in recordings if not one.split]
    count = len({one.patient for one in new})
    if known and count:  # so that a few patients at a time still fill the test split
        due = test_share * (len(known) + count) - sum(one.split != "train" for one in known.values())
        test_share = min(max(due / count, 0), 1)
    test = _drawn(new, test_share, seed)
    if not problems:
        who = "New patients" if known else "Patients"
        note(f"The table has no split column. {who} drawn for test: {len(test)} of {count}")
    return [one if one.split else replace(one, split="test" if one.patient in test else "train") for one in recordings]


def _as_known(recording: Recording, known: Known | None, problems: Problems) -> Recording:
    if known is None:
        return recording
    if recording.split and recording.split != known.split:
        problems.add(
            recording.where, f"patient {recording.patient} is in {recording.split}, but the data set has {known.split}"
        )
    return replace(recording, patient=known.patient, split=known.split)


def _check(recordings: list[Recording], problems: Problems) -> None:
    first: dict[str, Recording] = {}
    at_several_sites = set()
    for one in recordings:
        other = first.setdefault(patient_key(str(one.patient)), one)
        sites = {patient_key(recording.extra.get("site", "")) for recording in (one, other)} - {""}
        mend = ". If they are two people at two sites, give them different ids" if len(sites) > 1 else ""
        if one.patient != other.patient:
            problems.add(
                one.where, f"is patient {one.patient!a} the {other.patient!a} of {other.where}? Use one spelling{mend}"
            )
        elif one.split != other.split:
            problems.add(
                one.where, f"patient {one.patient} is in {one.split}, and in {other.split} at {other.where}{mend}"
            )
        elif len(sites) > 1:
            at_several_sites.add(one.patient)
    if at_several_sites:
        note(
            f"Patient ids that occur at several sites, each kept in one split: {len(at_several_sites)}. "
            "A site is a hospital or a clinic. If the column is the place on the chest, give --column site=location."
        )


def _get_diagnosis(recording: Recording) -> str:
    """Return a key that differs from every label, even for the diagnosis `normal`."""
    return f"diagnosis={recording.extra.get('diagnosis', '').lower()}"


def _drawn(recordings: list[Recording], share: float, seed: int) -> set[str]:
    """Patients are stratified by which labels they have, or by their diagnosis where the label is null."""
    diagnoses = sorted({_get_diagnosis(recording) for recording in recordings})
    bits = {value: bit for bit, value in enumerate((*LABELS, POOR_QUALITY, ABNORMAL, *diagnoses))}
    strata: dict[str, int] = defaultdict(int)
    for recording in recordings:
        for label in {cycle.label for cycle in recording.cycles} or {recording.label}:
            strata[str(recording.patient)] |= 1 << bits[label or _get_diagnosis(recording)]
    patients = list(strata)
    return {patients[at] for at in stratified_share(patients, list(strata.values()), share, seed)}
