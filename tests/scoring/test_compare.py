import numpy as np
import pytest
from scipy.stats import bootstrap, ttest_1samp

from rsc_dist.scoring.compare import Tally, interval, resampled_means

CYCLES = 10


def tally(right):
    """Each patient has ten normal and ten wheezing cycles, and so many of each are labelled rightly."""
    return Tally.of(
        {"patient": f"{patient:03d}", "label": label, "predicted": label if cycle < count else "both", "normal": ""}
        for patient, count in enumerate(right)
        for label in ("normal", "wheeze")
        for cycle in range(CYCLES)
    )


def means(*seeds):
    return resampled_means([tally(right) for right in seeds], np.random.default_rng(len(seeds)))


RIGHT = np.random.default_rng(0).integers(1, CYCLES, 60)


def test_the_interval_of_one_seed_is_scipys():
    expected = bootstrap([100 * RIGHT / CYCLES], np.mean, method="percentile", rng=0).confidence_interval
    assert interval(means(RIGHT)) == pytest.approx(expected, abs=0.7)


def test_a_difference_is_paired_by_patient():
    """Every patient gains 10 points. Unpaired, the interval would be 18 points wide."""
    rng = np.random.default_rng(0)
    low, high = interval(resampled_means([tally(RIGHT + 1)], rng) - resampled_means([tally(RIGHT)], rng))
    assert 7.5 < low < 10 < high < 12


def test_seeds_that_disagree_give_a_difference_students_interval():
    gains = [1, 1, 0, 1, -1]
    expected = ttest_1samp(10 * np.array(gains), 0).confidence_interval()
    assert interval(means(*(RIGHT + gain for gain in gains)) - means(RIGHT)) == pytest.approx(expected, abs=1.5)


def test_intervals_of_two_distant_seeds_stay_within_the_range_of_a_percentage():
    """With one degree of freedom, Student's interval of seeds that score 10 and 90 is 50 ± 508."""
    draws = means(np.full(60, 1), np.full(60, 9))
    assert interval(draws) == [0, 100]
    low, high = interval(draws - means(RIGHT))
    assert -100 <= low < -30 and 30 < high <= 100


def test_too_few_patients_have_no_interval_and_other_cycles_are_not_paired():
    assert interval(means(RIGHT[:4])) is None
    assert tally(RIGHT).is_paired_with(tally(RIGHT + 1)) and not tally(RIGHT).is_paired_with(tally(RIGHT[1:]))
