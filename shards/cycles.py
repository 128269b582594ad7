"""What a corpus reader yields: recordings, and the labelled breathing cycles in them."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LABELS = ("normal", "crackle", "wheeze", "both")
"""In this order a label's index is crackle + 2 * wheeze."""
ABNORMAL = "abnormal"
"""The label of a source that does not say which abnormal sound it is. Only the binary task has this class."""
POOR_QUALITY = "poor quality"
"""The label of a recording that cannot be judged."""


def combine_labels(labels: Iterable[str | None]) -> str | None:
    """Return the label of audio that has all the sounds of `labels`, or None if one is unknown or there are none."""
    distinct = set(labels)
    if not distinct or None in distinct:
        return None
    index = 0
    for label in distinct.intersection(LABELS):
        index |= LABELS.index(label)
    return ABNORMAL if ABNORMAL in distinct and LABELS[index] != "both" else LABELS[index]


def to_samples(seconds: float, rate: int) -> int:
    return round(seconds * rate)


def patient_order(patient: str, seed: int = 0) -> bytes:
    """A sort key that shuffles patients. Shards are written in the order of seed 0."""
    return hashlib.sha256(f"{seed}/{patient}".encode()).digest()


def stratified_share(patients: Sequence[str], strata: Sequence[int], share: float, seed: int) -> list[int]:
    """The positions of `share` of the patients of each stratum: the first ones in the seed's order."""
    order = sorted(range(len(patients)), key=lambda at: (strata[at], patient_order(patients[at], seed)))
    chosen: list[int] = []
    counted = 0
    for _, found in itertools.groupby(order, strata.__getitem__):
        members = list(found)
        counted += len(members)  # rounding the running total keeps the whole at its share
        chosen += members[: round(counted * share) - len(chosen)]
    return chosen


@dataclass(frozen=True, kw_only=True, slots=True)
class Cycle:
    start: float
    """Seconds from the start of the recording."""
    end: float
    label: str | None
    """One of LABELS or ABNORMAL, or None if the source has no labels."""
    where: str
    """The file and line that describe it, for messages."""
    extra: dict[str, str] = field(default_factory=dict)
    source_label: str | None = None
    """The label in the source's own words, in lower case, before it became one of LABELS."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Recording:
    """One audio file. A value that is not known is None."""

    name: str
    audio: Path
    where: str
    """The audio file as the user knows it, for messages."""
    split: str
    cycles: list[Cycle]
    label: str | None = None
    """Of the whole recording, where the source gives one: one of LABELS, ABNORMAL or POOR_QUALITY."""
    source_label: str | None = None
    """That label in the source's own words, in lower case."""
    timed: bool = True
    """False if the source gave no times. Its one cycle, if any, is then the whole file, and is not an event."""
    has_skipped_findings: bool = False
    """True if a skipped row may describe an abnormal sound. Normal cycles then do not make the recording normal."""
    patient: str | None
    age: float | None = None
    """Years."""
    sex: str | None = None
    location: str | None = None
    device: str | None = None
    extra: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Its own key, and the start of its cycles' keys. WebDataset ends a key at the first dot, so there is none."""
        return re.sub(r"[^\w-]", "-", self.name)

    def describe(self, *, source_labels: bool = False) -> list[dict[str, Any]]:
        """The metadata of each cycle, in order of time. `source_labels` go in the extra `type`, if it is free."""
        rows = []
        for number, cycle in enumerate(self.cycles):
            extra = self.extra | cycle.extra
            if source_labels and cycle.source_label:
                extra.setdefault("type", cycle.source_label)
            rows.append(self._row(f"{self.key}_{number:03d}", cycle.label, cycle.start, cycle.end, extra))
        return rows

    def describe_whole(self, seconds: float) -> dict[str, Any]:
        """The metadata of the whole recording, which lasts `seconds`."""
        extra = dict(self.extra)
        if self.source_label:
            extra["type"] = self.source_label
        events = [{"start": one.start, "end": one.end, "label": one.label} for one in self.cycles if self.timed]
        return self._row(self.key, self.label or self._label_of_cycles(), 0.0, seconds, extra) | {"events": events}

    def _label_of_cycles(self) -> str | None:
        """A recording has crackles if any of its cycles has, and likewise wheezes."""
        label = combine_labels(cycle.label for cycle in self.cycles)
        return None if label == "normal" and self.has_skipped_findings else label

    def _row(self, key: str, label: str | None, start: float, end: float, extra: dict[str, str]) -> dict[str, Any]:
        return {
            "key": key,
            "split": self.split,
            "label": label,
            "patient": self.patient,
            "recording": self.name,
            "start": start,
            "end": end,
            "age": self.age,
            "sex": self.sex,
            "location": self.location,
            "device": self.device,
            "extra": extra,
        }

    def __post_init__(self) -> None:
        self.cycles.sort(key=lambda cycle: (cycle.start, cycle.end, cycle.label or ""))
