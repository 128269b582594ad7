"""95% intervals of a score, and of the difference between two recipes.

One patient's cycles are far from independent, so patients are resampled, by a Bayesian bootstrap. Each kind, normal
and abnormal, also gets an imaginary patient, who is labelled rightly in half of the resamples and wrongly in the
others. That keeps a few patients who all agree from looking certain. With one cycle a patient it is the mid-p interval.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rsc_dist.scoring.metrics import MEASURES
from rsc_dist.stream.catalog import UNKNOWN, Catalog
from shards.cycles import POOR_QUALITY

RESAMPLES = 2000
FEWEST_PATIENTS = 5
"""Of each kind."""
DISSENT = 0.1
"""How often a run has its own luck with an imaginary patient. Without it, runs that always agree would look certain."""


class Tally(NamedTuple):
    """A run's predictions on one set, by patient. A recording of an unknown patient counts as a patient."""

    patients: list[str]
    cycles: np.ndarray
    """(patients, 2): the normal and the abnormal ones."""
    right: np.ndarray
    """(patients, 2): those of them that were given their class."""

    @staticmethod
    def by_patient(patients: np.ndarray, is_abnormal: np.ndarray, is_right: np.ndarray) -> "Tally":
        names, member = np.unique(patients, return_inverse=True)
        counts = (np.bincount(2 * member + is_abnormal, w, 2 * len(names)).reshape(-1, 2) for w in (None, is_right))
        return Tally(names.tolist(), *counts)

    @staticmethod
    def of(predictions: Iterable[Mapping[str, str]]) -> "Tally":
        """From the rows of a predictions file."""
        rows = [row for row in predictions if row["label"] != POOR_QUALITY]
        normal = normal_class(rows[0])
        return Tally.by_patient(
            np.array([row["patient"] or row.get("recording") or row["key"] for row in rows]),
            np.array([row["label"] != normal for row in rows]),
            np.array([row["label"] == row["predicted"] for row in rows]),
        )

    def is_paired_with(self, other: "Tally") -> bool:
        return self.patients == other.patients and np.array_equal(self.cycles, other.cycles)


def patients_or_recordings(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    """A number for the patient of each row. Where the patient is unknown, the recording stands in."""
    recordings = catalog.column("recording").codes[rows].astype(np.int64) * len(catalog.datasets)
    return np.where(catalog.patient[rows] == UNKNOWN, -1 - recordings - catalog.source[rows], catalog.patient[rows])


def normal_class(prediction: Mapping[str, str]) -> str:
    """In a predictions file its column follows `predicted`."""
    columns = list(prediction)
    return columns[columns.index("predicted") + 1]


def intervals(tally: Tally) -> dict[str, list[float] | None]:
    """For each of MEASURES. An interval always holds the measure itself, also at 0 and 100."""
    resampled = _resampled(tally.cycles, tally.right, np.random.default_rng(1))
    measured = 100 * tally.right.sum(axis=0) / np.maximum(tally.cycles.sum(axis=0), 1)
    found = {}
    for name, kinds in zip(MEASURES, ([0], [1], [0, 1]), strict=True):
        ends, value = interval(resampled[:, kinds].mean(axis=1)), float(measured[kinds].mean())
        found[name] = ends and [min(ends[0], value), max(ends[1], value)]
    return found


def resampled_means(seeds: Sequence[Tally], rng: np.random.Generator) -> np.ndarray:
    """(RESAMPLES,): the mean score of the seeds on a resampling of the patients, plus the error of that mean.

    Paired tallies always get the same weights, so the difference of two results is a paired bootstrap. Seeds are
    too few to resample, so their error is Student's t. Its tails are unbounded, so the draws are clipped to [0, 100].
    """
    means = _resampled(seeds[0].cycles, np.mean([seed.right for seed in seeds], axis=0), rng).mean(axis=1)
    if len(seeds) > 1 and not np.isnan(means).any():
        scores = [100 * np.mean(seed.right.sum(axis=0) / seed.cycles.sum(axis=0)) for seed in seeds]
        means += rng.standard_t(len(seeds) - 1, RESAMPLES) * np.std(scores, ddof=1) / np.sqrt(len(seeds))
    return means.clip(0, 100)


def interval(resampled: np.ndarray) -> list[float] | None:
    return None if np.isnan(resampled).any() else np.percentile(resampled, [2.5, 97.5]).tolist()


def _resampled(cycles: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(RESAMPLES, 2): specificity and sensitivity. A kind that too few patients have gets NaN."""
    weights, counts = np.random.default_rng(0), np.hstack([cycles, right]).astype(float)
    blocks = np.array_split(np.arange(RESAMPLES), 1 + len(counts) // 500)  # of about a million weights
    totals = np.vstack([weights.standard_exponential((len(block), len(counts))) @ counts for block in blocks])
    # The imaginary patients are as large as the patient of a typical cycle.
    size = (cycles**2).sum(axis=0) / np.maximum(cycles.sum(axis=0), 1)
    imaginary = size * weights.standard_exponential((RESAMPLES, 2))
    is_right = (weights.random(imaginary.shape) < 0.5) ^ (rng.random(imaginary.shape) < DISSENT)
    has_enough = (cycles > 0).sum(axis=0) >= FEWEST_PATIENTS
    return (totals[:, 2:] + imaginary * is_right) / np.where(has_enough, totals[:, :2] + imaginary, np.nan) * 100
