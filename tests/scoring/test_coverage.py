"""How often the 95% intervals hold the truth, in simulated test sets. `-s` prints the figures of docs/scoring.md."""

import numpy as np
import pytest

from rsc_dist.scoring.compare import Tally, interval, intervals, resampled_means
from rsc_dist.scoring.metrics import MEASURES

TRIALS = 400
POPULATION = 200_000
SETTINGS = {
    # Mean accuracy on normal and on abnormal cycles, and the correlation of two cycles of a patient.
    "typical": ((0.8, 0.45), 0.2),
    "nearly perfect": ((0.99, 0.97), 0.2),
    "all or nothing": ((0.8, 0.45), 0.6),
}


def population(accuracies, correlation, rng):
    """A patient has a median of 18 cycles, and one in twenty has over 80. A third of them are healthy."""
    size = np.ceil(rng.lognormal(np.log(18), 0.9, POPULATION)).astype(int)
    abnormal = rng.binomial(size, rng.beta(1.2, 1.2, POPULATION) * (rng.random(POPULATION) > 1 / 3))
    cycles, spread = np.stack([size - abnormal, abnormal], axis=1), 1 / correlation - 1
    return cycles, rng.beta(np.multiply(accuracies, spread), np.subtract(1, accuracies) * spread, cycles.shape)


def measures(cycles, right):
    specificity, sensitivity = 100 * right.sum(axis=0) / cycles.sum(axis=0)
    return np.array([specificity, sensitivity, (specificity + sensitivity) / 2])


def coverage(bounds, truth):
    """Of the test sets that had enough patients of each kind to get an interval."""
    low, high = np.array([one for one in bounds if one]).T
    assert len(low) > 0.8 * TRIALS
    return round(100 * np.mean((low <= truth) & (truth <= high)), 1), round(np.median(high - low), 1)


@pytest.mark.parametrize("patients", [10, 40, 200])
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_intervals_cover_the_truth(setting, patients):
    rng = np.random.default_rng(0)
    cycles, accuracy = population(*SETTINGS[setting], rng)
    right = rng.binomial(cycles, accuracy)
    found = [intervals(Tally([], cycles[one], right[one])) for one in rng.integers(POPULATION, size=(TRIALS, patients))]
    truths = dict(zip(MEASURES, measures(cycles, right), strict=True))
    figures = {name: coverage([one[name] for one in found], truth) for name, truth in truths.items()}
    print(setting, patients, *(f"{name} {covered} (width {width})" for name, (covered, width) in figures.items()))
    assert all(covered >= 90 for covered, _ in figures.values())
    assert figures["score"][1] < 190 / np.sqrt(patients)  # an interval of 0 to 100 would cover it too


@pytest.mark.parametrize("patients", [10, 40, 200])
def test_the_interval_of_a_difference_covers_the_truth(patients):
    rng = np.random.default_rng(0)
    cycles, accuracy = population(*SETTINGS["typical"], rng)
    first, second = (rng.binomial(cycles, one) for one in (accuracy, accuracy ** rng.uniform(0.3, 1.3, cycles.shape)))
    bounds = []
    for one in rng.integers(POPULATION, size=(TRIALS, patients)):
        before, after = (resampled_means([Tally([], cycles[one], right[one])], rng) for right in (first, second))
        bounds.append(interval(after - before))
    covered, width = coverage(bounds, measures(cycles, second)[2] - measures(cycles, first)[2])
    print("difference", patients, covered, f"(width {width})")
    assert covered >= 90 and width < 190 / np.sqrt(patients)
