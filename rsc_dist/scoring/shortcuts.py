"""How well the metadata alone predicts the label, by patient-wise cross-validation. Free of torch.

A model that can hear a column, such as the device or a ward's noise, can reach that score without hearing any lungs.
Each value of a column predicts the classes that it had in the other folds. All columns together are naive Bayes.
"""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rsc_dist.scoring import metrics
from rsc_dist.scoring.compare import Tally, intervals, patients_or_recordings
from rsc_dist.stream.catalog import Catalog

FOLDS = 5
MOST_PATIENTS, MOST_ROWS, MOST_COLUMNS = 1000, 20_000, 100
"""A larger data set is sampled, and of its columns those with the most known values are taken."""
BINS = 5
"""For a column with more than twice as many different numbers."""
SUSPECT_AUROC = 0.6
ALL_COLUMNS = "all together"
_COLUMNS = ("device", "location", "age", "sex")
_LABEL_WORDS = ("type", "record_type")


class Shortcut(NamedTuple):
    column: str
    score: float
    interval: list[float] | None
    binary_score: float
    """The score of normal against abnormal, which `is_suspect` tests. `score` also requires the exact class."""
    auroc: float
    is_suspect: bool
    """Better than chance, both beyond the noise and by enough to matter."""


def find_shortcuts(catalog: Catalog, rows: np.ndarray) -> list[Shortcut]:
    """For the labelled cycles among `rows`, or else the recordings. The best column is first, and all together last.

    There are none unless some column varies, and normal and abnormal rows each come from more than one fold.
    """
    rows = rows[catalog.label[rows] >= 0]
    rows = catalog.cycles(rows) if len(catalog.cycles(rows)) else rows
    rows, patients = _sample(catalog, rows)
    labels = catalog.label[rows].astype(np.int64)
    is_abnormal = labels > 0
    folds = _folds(patients, is_abnormal)
    if any(len(np.unique(folds[kind])) < 2 for kind in (~is_abnormal, is_abnormal)):
        return []
    counts = np.eye(labels.max() + 1)[labels]
    priors = np.array([counts[folds != fold].mean(axis=0) for fold in range(FOLDS)])
    weight = len(rows) / (patients.max() + 1)

    def scored(column: str, ratios: np.ndarray) -> Shortcut:
        # As in the score, the normal class weighs as much as all the others.
        odds = (ratios * priors[folds] / (1 - priors[folds, :1]))[:, 1:] / ratios[:, :1]
        predicted = np.where(odds.max(axis=1) > 1 + 1e-9, 1 + odds.argmax(axis=1), 0)
        confusion = metrics.confusion(labels, predicted, counts.shape[1])
        auroc = metrics.auroc(is_abnormal, odds.sum(axis=1).round(9)) or 0.0
        exact, two_class = (
            intervals(Tally.by_patient(patients, is_abnormal, is_right))["score"]
            for is_right in (predicted == labels, (predicted > 0) == is_abnormal)
        )
        is_suspect = bool(two_class and two_class[0] > 50 and auroc >= SUSPECT_AUROC)
        binary_score = metrics.icbhi(metrics.normal_or_not(confusion))["score"]
        return Shortcut(column, metrics.icbhi(confusion)["score"], exact, binary_score, auroc, is_suspect)

    ratios = {name: _ratios(codes, counts, folds, priors, weight) for name, codes in _columns(catalog, rows).items()}
    found = sorted((scored(*one) for one in ratios.items()), key=lambda one: -one.auroc)
    return found + ([scored(ALL_COLUMNS, np.prod(list(ratios.values()), axis=0))] if len(found) > 1 else [])


def describe_shortcuts(found: list[Shortcut]) -> str:
    """A line or two for the user."""
    if not found:
        return "The metadata cannot be checked for shortcuts: no column varies, or the patients are too few"
    suspects = [one for one in found if one.is_suspect]
    suspects = [one for one in suspects if one.column != ALL_COLUMNS] or suspects
    figures = "; ".join(
        f"{shortcut.column!r} with a score of {shortcut.binary_score:.1f} for normal against abnormal "
        f"and an AUROC of {shortcut.auroc:.2f}"
        for shortcut in suspects or found[:1]
    )
    if not suspects:
        return f"No column of the metadata clearly predicts the label. The best: {figures}"
    return (
        f"The metadata alone predicts the label: {figures}. A model may learn that in place of the sound. "
        "If the link comes from how the data was collected, train with --debias.by COLUMN"
    )


def _sample(catalog: Catalog, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the rows, and their patients, numbered from 0 in a random order."""
    rng = np.random.default_rng(0)
    found, member = np.unique(patients_or_recordings(catalog, rows), return_inverse=True)
    patients = rng.permutation(len(found))[member]
    kept = np.sort(rng.permutation(np.flatnonzero(patients < MOST_PATIENTS))[:MOST_ROWS])
    return rows[kept], np.unique(patients[kept], return_inverse=True)[1]


def _folds(patients: np.ndarray, is_abnormal: np.ndarray) -> np.ndarray:
    """For each row. Patients are dealt out in the order of their share of abnormal rows."""
    share = np.bincount(patients, is_abnormal) / np.bincount(patients)
    return (np.argsort(np.argsort(share, kind="stable")) % FOLDS)[patients]


def _ratios(codes: np.ndarray, counts: np.ndarray, folds: np.ndarray, priors: np.ndarray, weight: float) -> np.ndarray:
    """(rows, classes): how much likelier each class is for the row's value. `weight` rows of the prior smooth it."""
    by_fold = np.zeros((FOLDS, codes.max() + 1, counts.shape[1]))
    np.add.at(by_fold, (folds, codes), counts)
    others = (by_fold.sum(axis=0) - by_fold)[folds, codes]
    return (others / priors[folds].clip(min=1e-12) + weight) / (others.sum(axis=1, keepdims=True) + weight)


def _columns(catalog: Catalog, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Each column that varies and does not repeat the label, as codes. An unknown value is a value too."""
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for at, row in enumerate(_index_rows(catalog, rows)):
        for name, value in [*((name, row[name]) for name in _COLUMNS), *(row["extra"] or ())]:
            if value is not None and name not in (*_LABEL_WORDS, catalog.task.column):
                columns[name][at] = str(value).lower()
    fullest = sorted(columns, key=lambda name: -len(columns[name]))[:MOST_COLUMNS]
    coded = {name: _codes(columns[name], len(rows)) for name in fullest} | {"data set": catalog.source[rows]}
    return {name: codes for name, codes in coded.items() if np.ptp(codes)}


def _codes(known: dict[int, str], size: int) -> np.ndarray:
    values, found = np.unique(list(known.values()), return_inverse=True)
    if len(values) > 2 * BINS:
        with suppress(ValueError):
            numbers = values.astype(float)[found]
            found = np.digitize(numbers, np.quantile(numbers, np.arange(1, BINS) / BINS))
    codes = np.zeros(size, np.int64)
    codes[list(known)] = found + 1
    return codes


def _index_rows(catalog: Catalog, rows: np.ndarray) -> list[dict[str, Any]]:
    """A catalog keeps neither ages in years nor the names of the further columns."""
    found, of_recordings = [], catalog.is_recording[rows[0]]
    for source in np.unique(catalog.source[rows]):
        dataset, own = catalog.datasets[source], (catalog.source == source) & (catalog.is_recording == of_recordings)
        index = dataset.recording_index() if of_recordings else dataset.index()
        found += index.select([*_COLUMNS, "extra"]).take(rows[own[rows]] - own.argmax()).to_pylist()
    return found
