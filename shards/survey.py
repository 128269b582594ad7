"""The counts of a finished data set."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shards.cycles import LABELS
from shards.dataset import Dataset

UNKNOWN = "unknown"


@dataclass
class Tally:
    """Of the cycles or the recordings of one split."""

    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    seconds: float = 0


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Counts for each split by label, patient, device and location, and the patients in several splits."""
    cycles = _tally(dataset.index())
    recordings = _tally(dataset.recording_index()) if dataset.has_recordings else defaultdict(Tally)
    splits, splits_of = {}, defaultdict(list)
    for split in sorted(cycles.keys() | recordings.keys(), key=lambda split: (split != "train", split)):
        patients = cycles[split].counts["patient"].keys() | recordings[split].counts["patient"].keys()
        patients.discard(UNKNOWN)
        splits[split] = _describe(cycles[split], recordings[split], len(patients))
        for patient in patients:
            splits_of[patient].append(split)
    files = dataset.files | dataset.recording_files
    return {
        "corpus": dataset.manifest["corpus"],
        "digest": dataset.digest,
        "recordings_digest": dataset.recordings_digest,
        "shards": sum(name.endswith(".tar") for name in files),
        "bytes": sum(file.size for file in files.values()),
        "splits": splits,
        "shared_patients": {p: sorted(found) for p, found in sorted(splits_of.items()) if len(found) > 1},
    }


def _tally(index: pa.Table) -> defaultdict[str, Tally]:
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    counted = ("label", "patient", "device", "location")
    for batch in index.select(["split", "frames", "rate", *counted]).to_batches(10_000):
        for row in batch.to_pylist():
            tally = tallies[row["split"]]
            tally.seconds += row["frames"] / row["rate"]
            for column in counted:
                tally.counts[column][row[column] or UNKNOWN] += 1
    return tallies


def _describe(cycles: Tally, recordings: Tally, patients: int) -> dict[str, Any]:
    return {
        "cycles": cycles.counts["label"].total(),
        "patients": patients,
        "hours": round(cycles.seconds / 3600, 3),
        "labels": dict.fromkeys(LABELS, 0) | dict(sorted(cycles.counts["label"].items())),
        "devices": dict(cycles.counts["device"].most_common()),
        "locations": dict(cycles.counts["location"].most_common()),
        "cycles_by_patient": dict(sorted(cycles.counts["patient"].items())),
        "recordings": recordings.counts["label"].total(),
        "recording_hours": round(recordings.seconds / 3600, 3),
        "recording_labels": dict.fromkeys(LABELS, 0) | dict(sorted(recordings.counts["label"].items())),
        "recording_devices": dict(recordings.counts["device"].most_common()),
        "recording_locations": dict(recordings.counts["location"].most_common()),
    }
