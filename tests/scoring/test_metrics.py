import numpy as np
import pytest

from rsc_dist.reports.papers import best_on_test
from rsc_dist.reports.tables import to_csv
from rsc_dist.scoring.metrics import confusion, icbhi


def test_the_icbhi_score_of_a_worked_example():
    # Three of four normal cycles are called normal. Of five abnormal ones, two get their exact class,
    # two get another abnormal class, and one is called normal.
    labels = np.array([0, 0, 0, 0, 1, 1, 2, 3, 3])
    predicted = np.array([0, 0, 0, 2, 1, 3, 0, 3, 1])
    expected = {"specificity": 75, "sensitivity": 40, "score": 57.5}
    assert icbhi(confusion(labels, predicted, 4)) == pytest.approx(expected)


def test_a_set_with_no_abnormal_cycle_has_no_score():
    scores = icbhi(confusion(np.array([0, 0]), np.array([0, 1]), 4))
    assert scores == {"specificity": 50, "sensitivity": None, "score": None}


def test_best_on_test_searches_epochs_and_alphas():
    history = [
        {"epoch": 1, "loss": 1.0},
        {"epoch": 1, "test": {"score": 50, "alphas": {"0.0": {"score": 50}, "0.5": {"score": 70}}}},
        {"epoch": 2, "test": {"score": 60, "alphas": {"0.0": {"score": 60}, "0.5": {"score": 40}}}},
    ]
    assert best_on_test(history) == {"test": {"epoch": 1, "alpha": 0.5, "score": 70}}


def test_text_stays_text_in_a_spreadsheet():
    assert to_csv(["a", "b", "c"], [["=1+1", "x,y", -0.5]]) == 'a,b,c\n\'=1+1,"x,y",-0.5\n'
