"""What is said of a scored set: its entry in result.json."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from rsc_dist.runs.calibration import decide
from rsc_dist.scoring import metrics
from rsc_dist.scoring.compare import Tally, intervals, patients_or_recordings
from rsc_dist.scoring.events import Event, detection_scores, find_events
from rsc_dist.scoring.scan import Timeline
from rsc_dist.stream.catalog import POOR, UNKNOWN, Catalog
from rsc_dist.stream.seen import Seen
from shards.cycles import POOR_QUALITY

SUBGROUPS = ("device", "location", "age", "sex")


@dataclass(frozen=True)
class Scored:
    """What a model says of some cycles, or of some recordings, of a catalog."""

    catalog: Catalog
    rows: np.ndarray
    probabilities: np.ndarray
    """(rows, classes)"""
    refusals: np.ndarray
    """(rows,): poor quality, silent or too short, or else empty text. A refusal is never the right class."""
    threshold: float | None = None
    variants: dict[str, np.ndarray] = field(default_factory=dict)
    """The probabilities under the method's other rules, by GROUP/NAME. They are reported and never chosen from."""
    timelines: Sequence[Timeline] = ()
    """For recordings."""

    @property
    def unit(self) -> str:
        return "recordings" if self.catalog.is_recording[self.rows[0]] else "cycles"

    @property
    def names(self) -> tuple[str, ...]:
        """What the numbers in `labels` and `predicted` stand for."""
        return *self.catalog.task.classes, POOR_QUALITY

    @cached_property
    def labels(self) -> np.ndarray:
        labels = self.catalog.label[self.rows]
        return np.where(labels == POOR, len(self.names) - 1, labels)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self._decided(self.probabilities)

    @cached_property
    def has_class(self) -> np.ndarray:
        """Recordings that are labelled poor quality count only in `poor_quality_found` and SPRSound's score."""
        return self.labels < len(self.names) - 1

    def brief(self) -> dict[str, Any]:
        scores = self._scores(self.has_class, self.predicted)
        scores["auroc"] = metrics.auroc(self.labels[self.has_class] > 0, 1 - self.probabilities[self.has_class, 0])
        for key, probabilities in self.variants.items():
            group, _, name = key.partition("/")
            scores.setdefault(group, {})[name] = self._scores(self.has_class, self._decided(probabilities))
        return scores

    def summary(self, seen: Seen, left_out: int, unseen_classes: Collection[str]) -> dict[str, Any]:
        """`seen` is what the model was trained on, `left_out` counts the rows that were not scored for that reason."""
        catalog, task, judged = self.catalog, self.catalog.task, self.has_class
        whole = metrics.confusion(self.labels, self.predicted, len(self.names))
        counts, is_abnormal, chance = whole[:-1], self.labels[judged] > 0, 1 - self.probabilities[judged, 0]
        size = len(whole) if whole[-1].any() or whole[:, -1].any() else len(counts)
        patients = patients_or_recordings(catalog, self.rows[judged])
        tally = Tally.by_patient(patients, is_abnormal, (self.labels == self.predicted)[judged])
        entry = self.brief() | {
            "intervals": intervals(tally),
            "two_class": metrics.icbhi(metrics.normal_or_not(counts)) | {self.unit: int(counts.sum())},
            "calibration_error": metrics.calibration_error(is_abnormal, chance),
            "per_class": metrics.per_class(counts, task.classes),
            "refused": metrics.percent(counts[:, -1].sum(), counts.sum()),
            "classes": list(self.names[:size]),
            "confusion": whole[:size, :size].tolist(),
            "subgroups": {name: self._subgroups(name) for name in SUBGROUPS},
            "left_out": left_out,
            "warnings": self._class_warnings(counts, unseen_classes) + self._leak_warnings(seen),
        }
        if task.sprsound_score:
            entry["sprsound_score"] = metrics.sprsound_score(whole)
        if whole[-1].any():
            entry["poor_quality_found"] = metrics.percent(whole[-1, -1], whole[-1].sum())
        if self.timelines and catalog.is_timed[self.rows].any():
            entry |= self._detection()
        if (is_seen := seen.has_patient(catalog, self.rows)).any():
            entry["unseen_patients"] = self._scores(judged & ~is_seen, self.predicted)
        return entry

    def _decided(self, probabilities: np.ndarray) -> np.ndarray:
        return np.where(self.refusals == "", decide(probabilities, self.threshold), len(self.names) - 1)

    def _scores(self, chosen: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        counts = metrics.confusion(self.labels[chosen], predicted[chosen], len(self.names))[:-1]
        return metrics.icbhi(counts) | {self.unit: int(chosen.sum())}

    def _subgroups(self, name: str) -> dict[str, Any]:
        column = self.catalog.column(name)
        codes, found = column.codes[self.rows], {}
        for code in np.unique(codes[self.has_class]):
            value = "unknown" if code == UNKNOWN else column.values[code]
            found[value] = self._scores(self.has_class & (codes == code), self.predicted)
        return dict(sorted(found.items()))

    def _class_warnings(self, counts: np.ndarray, unseen_classes: Collection[str]) -> list[str]:
        classes = self.names[:-1]
        present, said = (list(compress(classes, counts.sum(axis=axis))) for axis in (1, 0))
        warnings = []
        if missing := [name for name in classes if name in unseen_classes]:
            warnings.append(f"the model cannot find these classes, since training had none: {', '.join(missing)}")
        if len(present) == 1:
            warnings.append(f"all {self.unit} are {present[0]}, so there is no score")
        elif classes[0] not in present:
            warnings.append(f"no {self.unit} are {classes[0]}, so there is no score")
        if present and not said:
            warnings.append("the model refuses everything")
        elif len(said) == 1 < len(present):
            warnings.append(f"the model says {said[0]} for everything, so it tells nothing apart")
        return warnings

    def _leak_warnings(self, seen: Seen) -> list[str]:
        warnings = []
        if seen.lacks_audio:
            warnings.append(
                "this score could not be checked for leaks, and is too high if the set has training patients. The "
                "model, or one that it started from, has no record of its training data. Use its run directory instead"
            )
        elif seen.lacks_ids:
            warnings.append(
                "this score could not be checked for leaks by patient id, so it may include other recordings of "
                "training patients. The model, or one that it started from, lacks the patients.json of its run. "
                "Use its run directory instead"
            )
        elif anonymous_count := (self.catalog.patient[self.rows] == UNKNOWN).sum():
            warnings.append(
                f"{anonymous_count} of these {len(self.rows)} {self.unit} have no patient id, so only their audio "
                "could be checked for leaks"
            )
        if leaks := seen.leaks(self.catalog, self.rows).sum():
            warnings.append(
                f"the model had already been trained or chosen on the patients of {leaks} of these {len(self.rows)} "
                f"{self.unit}, and the others are too few to score alone, so this score is too high"
            )
        if namesakes := seen.namesakes(self.catalog, self.rows):
            warnings.append(
                f"{namesakes} patients have the id of a training patient, but count as other people because only one "
                "of the two has a site. If they are the same people, prepare both tables with the same site"
            )
        return warnings

    def _detection(self) -> dict[str, Any]:
        catalog, task, both = self.catalog, self.catalog.task, []
        for row, timeline, refusal in zip(self.rows, self.timelines, self.refusals, strict=True):
            if catalog.is_timed[row]:
                annotated = [
                    Event(catalog.start[cycle], catalog.end[cycle], sound)
                    for cycle in catalog.events_of(row)
                    for sound in np.compress(task.sound_matrix[catalog.label[cycle], 1:], task.sounds[1:]).tolist()
                ]
                both.append((annotated, [] if refusal else find_events(timeline, task)))
        return detection_scores(both)
