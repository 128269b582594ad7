"""The measures of several runs' stored predictions taken together, as those of the folds of a cross-validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rsc_dist.scoring import metrics
from rsc_dist.scoring.compare import normal_class
from shards.cycles import POOR_QUALITY


def pooled_scores(predictions: Sequence[Mapping[str, str]]) -> dict[str, Any]:
    """From rows of predictions files. Each class is a column of those, and a refusal is not."""
    rows, normal = [row for row in predictions if row["label"] != POOR_QUALITY], normal_class(predictions[0])
    is_abnormal = np.array([row["label"] != normal for row in rows], bool)
    is_right = np.array([row["label"] == row["predicted"] for row in rows], bool)
    is_flagged = np.array([row["predicted"] != normal and row["predicted"] in row for row in rows], bool)
    chance = 1 - np.array([float(row[normal]) for row in rows])
    specificity, sensitivity = (
        metrics.percent(is_right[kind].sum(), kind.sum()) for kind in (~is_abnormal, is_abnormal)
    )
    return metrics.with_score(specificity, sensitivity) | {
        "abnormal_found": metrics.percent(is_flagged[is_abnormal].sum(), is_abnormal.sum()),
        "auroc": metrics.auroc(is_abnormal, chance),
        "calibration_error": metrics.calibration_error(is_abnormal, chance),
        "size": len(rows),
    }
