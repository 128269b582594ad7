"""Measures of a set's predictions, in percent but for AUROC. Class 0 is normal, and a fraction of nothing is None."""

from typing import Any

import numpy as np

MEASURES = ("specificity", "sensitivity", "score")
CALIBRATION_BINS = 10


def confusion(labels: np.ndarray, predicted: np.ndarray, size: int) -> np.ndarray:
    """Counts with a row for each true label and a column for each predicted one."""
    return np.bincount(labels.astype(np.int64) * size + predicted, minlength=size**2).reshape(size, size)


def icbhi(counts: np.ndarray) -> dict[str, Any]:
    """From a confusion matrix, which may have further columns for predictions that are no class.

    Specificity is the fraction of normal rows called normal, and sensitivity the fraction of abnormal rows
    given their exact class. The score is their mean.
    """
    return with_score(percent(counts[0, 0], counts[0].sum()), percent(counts.diagonal()[1:].sum(), counts[1:].sum()))


def with_score(specificity: float | None, sensitivity: float | None) -> dict[str, Any]:
    score = None if specificity is None or sensitivity is None else (specificity + sensitivity) / 2
    return {"specificity": specificity, "sensitivity": sensitivity, "score": score}


def normal_or_not(counts: np.ndarray) -> np.ndarray:
    """The confusion matrix with the abnormal classes as one. Any further columns stay."""
    classes, columns = counts.shape
    return np.add.reduceat(np.add.reduceat(counts, [0, 1], axis=0), [0, 1, *range(classes, columns)], axis=1)


def sprsound_score(counts: np.ndarray) -> float | None:
    """The mean of the arithmetic and the harmonic mean of specificity and sensitivity."""
    specificity, sensitivity, mean = icbhi(counts).values()
    if not mean:
        return mean
    return (mean + specificity * sensitivity / mean) / 2


def per_class(counts: np.ndarray, names: tuple[str, ...]) -> dict[str, dict[str, float | None]]:
    return {
        name: {
            "precision": percent(counts[at, at], counts[:, at].sum()),
            "recall": percent(counts[at, at], counts[at].sum()),
        }
        for at, name in enumerate(names)
    }


def auroc(is_abnormal: np.ndarray, chance: np.ndarray) -> float | None:
    """How often an abnormal row is ranked above a normal one. A tie counts half."""
    normal, abnormal = np.sort(chance[~is_abnormal]), chance[is_abnormal]
    if not (len(normal) and len(abnormal)):
        return None
    below = np.searchsorted(normal, abnormal, "left") + np.searchsorted(normal, abnormal, "right")
    return float(below.mean() / (2 * len(normal)))


def calibration_error(is_abnormal: np.ndarray, chance: np.ndarray) -> float | None:
    """The expected calibration error: the gap between the chance given and the fraction that is abnormal, by bin."""
    bins = np.clip(chance * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(int)
    return percent(np.abs(np.bincount(bins, chance - is_abnormal)).sum(), len(chance))


def percent(part: float, whole: float) -> float | None:
    return float(100 * part / whole) if whole else None
