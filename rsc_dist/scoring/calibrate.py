"""Fitting a model's calibration and its operating point on a labelled set."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from rsc_dist.runs.calibration import Calibration
from rsc_dist.scoring.results import Scored
from rsc_dist.settings.methods import RecordingConfig
from shards.errors import require


def default_calibration(scored: Scored, recording: RecordingConfig) -> Calibration:
    """What training fits on validation. A cycle model gets only a temperature, which changes no prediction."""
    labels = scored.labels[scored.has_class]
    if not ((labels == 0).any() and (labels > 0).any()):
        return Calibration()
    calibration = fit_probabilities(scored, with_odds=recording.enabled)
    if not recording.enabled:
        return calibration
    if scored.unit == "recordings":
        return at_operating_point(scored, calibration, "specificity", recording.specificity)
    # The score weighs normal and abnormal cycles equally. With calibrated chances, this threshold is the best for it.
    return replace(calibration, threshold=float(np.mean(labels > 0)))


def fit_probabilities(scored: Scored, with_odds: bool) -> Calibration:
    """The likeliest temperature and odds, under a standard normal prior on their logarithms for small sets."""
    labels, probabilities = scored.labels[scored.has_class], scored.probabilities[scored.has_class].astype(float)

    def calibration(logs: np.ndarray) -> Calibration:
        return Calibration(float(np.exp(logs[0])), float(np.exp(logs[1])) if with_odds else 1.0)

    def cost(logs: np.ndarray) -> float:
        of_truth = calibration(logs).apply(probabilities)[np.arange(len(labels)), labels]
        return float(-np.log(of_truth + 1e-12).sum() + logs @ logs / 2)

    return calibration(minimize(cost, np.zeros(2), bounds=[(-1.5, 3), (-5, 5)]).x)


def at_operating_point(scored: Scored, calibration: Calibration, measure: str, target: float) -> Calibration:
    """With the threshold that just reaches `target` percent of specificity, or of sensitivity to any abnormal class."""
    chance = 1 - calibration.apply(scored.probabilities.astype(float))[:, 0]
    kind = scored.has_class & ((scored.labels > 0) if measure == "sensitivity" else (scored.labels == 0))
    require(kind.any(), f"the set has no {'abnormal' if measure == 'sensitivity' else 'normal'} {scored.unit}.")
    # The threshold lies halfway to the next chance of any row, so that rounding cannot move a row across it.
    others = np.concatenate([[0, 1], chance])
    if measure == "specificity":
        last = np.quantile(chance[kind], target / 100, method="inverted_cdf")
        beyond = others[others > last].min(initial=1)
    else:
        last = -np.quantile(-chance[kind], target / 100, method="inverted_cdf")
        beyond = others[others < last].max(initial=0)
    return replace(calibration, threshold=float(last + beyond) / 2)
