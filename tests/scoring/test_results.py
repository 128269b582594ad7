"""What is said of a scored set, from predictions that are planted."""

import html

import numpy as np
import pytest
import soundfile
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

from rsc_dist.scoring.results import Scored
from rsc_dist.stream.catalog import Coded
from rsc_dist.stream.seen import Seen
from shards.cycles import LABELS
from tests.scoring.clinic import RATE, evaluate, prepare, train, visits
from tests.support.commands import refused, rsc
from tests.support.corpora import catalog_of


def summary(patients, labels, predicted, refusals=None, recordings=None):
    """`predicted` is classes, or their probabilities."""
    catalog, predicted = catalog_of(patients, labels, 10**6), np.array(predicted)
    if recordings is not None:
        catalog._columns["recording"] = Coded(np.array(recordings), [])
    probabilities = np.eye(4)[predicted] if predicted.ndim == 1 else predicted
    scored = Scored(catalog, np.arange(len(labels)), probabilities, np.array(refusals or [""] * len(labels)))
    return scored.summary(Seen(), 0, [])


def test_the_measures_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 500, p=[0.5, 0.25, 0.2, 0.05])
    probabilities = np.array([rng.dirichlet(1 + 2 * np.eye(4)[label]) for label in labels])
    probabilities[::7] = probabilities[0]  # ties
    predicted, chance = probabilities.argmax(axis=1), 1 - probabilities[:, 0]
    found = summary(rng.integers(40, size=500), labels, probabilities)

    precision, recall, _, _ = oracle.precision_recall_fscore_support(labels, predicted)
    assert [found["per_class"][name]["precision"] for name in LABELS] == pytest.approx(100 * precision)
    assert [found["per_class"][name]["recall"] for name in LABELS] == pytest.approx(100 * recall)
    assert found["confusion"] == oracle.confusion_matrix(labels, predicted).tolist()
    assert found["auroc"] == pytest.approx(oracle.roc_auc_score(labels > 0, chance))
    exact = oracle.recall_score(labels, predicted, labels=[1, 2, 3], average="micro")
    assert found["sensitivity"] == pytest.approx(100 * exact)
    assert found["two_class"]["sensitivity"] == pytest.approx(100 * oracle.recall_score(labels > 0, predicted > 0))
    observed, stated = calibration_curve(labels > 0, chance, n_bins=10)
    sizes = np.histogram(chance, 10, (0, 1))[0]
    gap = np.average(np.abs(observed - stated), weights=sizes[sizes > 0])
    assert found["calibration_error"] == pytest.approx(100 * gap)


def test_one_ill_patient_gives_no_interval_of_sensitivity_or_of_the_score():
    found = summary([*range(20), *[20] * 13], [0] * 20 + [2] * 13, [0] * 24 + [2] * 9)
    assert found["sensitivity"] == pytest.approx(69.2, abs=0.05)
    assert found["intervals"]["sensitivity"] is found["intervals"]["score"] is None
    assert found["intervals"]["specificity"][0] < 100


def test_a_perfect_score_gets_the_mid_p_interval():
    """Twenty of twenty is 86.1 to 100, since 0.861 ** 20 / 2 is 2.5%, however many cycles each patient has."""
    for cycles in (1, 30):
        labels = np.repeat([0] * 20 + [1] * 20, cycles)
        found = summary(np.repeat(range(40), cycles), labels, labels)["intervals"]
        assert found["specificity"] == [pytest.approx(86.1, abs=1.5), 100]
        assert 88 < found["score"][0] < 93 and found["score"][1] == 100


def test_a_constant_answer_gets_an_interval_of_some_width_and_is_named():
    found = summary(range(40), [0, 1] * 20, [0] * 40)
    low, high = found["intervals"]["score"]
    assert (found["score"], found["auroc"]) == (50, 0.5) and low < 47 and high > 53
    assert found["warnings"] == ["the model says normal for everything, so it tells nothing apart"]


def test_cycles_of_unknown_patients_are_resampled_by_recording():
    groups, labels = np.repeat(range(12), 20), np.tile([0, 1], 120)
    predicted = np.where(groups < 8, labels, 1 - labels)
    as_patients = summary(groups, labels, predicted)["intervals"]["score"]
    unknown = summary([None] * 240, labels, predicted, recordings=groups)["intervals"]["score"]
    assert unknown == pytest.approx(as_patients, abs=2) and unknown[1] - unknown[0] > 40  # by cycle it would be 12


@pytest.mark.parametrize(
    ("labels", "predicted", "refusals", "expected"),
    [
        ([0, 0, 0], [0, 0, 0], None, "all cycles are normal, so there is no score"),
        ([2, 2, 2], [0, 2, 1], None, "all cycles are wheeze, so there is no score"),
        ([1, 2, 2], [0, 2, 1], None, "no cycles are normal, so there is no score"),
        ([0, 1, 2], [2, 2, 0], ["", "", "silent"], "the model says wheeze for everything, so it tells nothing apart"),
        ([0, 1, 2], [0, 1, 2], ["silent"] * 3, "the model refuses everything"),
    ],
)
def test_a_result_that_means_nothing_is_named(labels, predicted, refusals, expected):
    assert summary(range(3), labels, predicted, refusals)["warnings"] == [expected]


def test_the_output_and_the_report_name_a_missing_class_one_answer_and_data_of_one_class(tmp_path):
    rows = visits(range(4), labels=["normal"] * 4, split="train") + visits(range(4, 8), split="test")
    data, run = prepare(tmp_path / "data", rows), tmp_path / "run"
    assert "all the training data is normal" in train(run, data, status=2).err

    ood = prepare(tmp_path / "ood", visits(range(8, 10), labels=["crackle"] * 4, split="test"))
    said = train(run, data, "--validation.share", 0, "--ood", ood, steps=6)
    evaluated = "".join(rsc("evaluate", run, "--data", one).out for one in (data, ood))
    for text in (said.out, evaluated, html.unescape((run / "report.html").read_text())):
        assert "since training had none: crackle, wheeze, both" in text
        assert "the model says normal for everything" in text and "all cycles are crackle" in text
    for term in ("AUROC", "precision", "recall", "calibration error", "abnormal found"):
        assert f"\n{term}: " in evaluated and term in text


def test_a_cycle_model_scores_a_long_row_with_no_times_as_a_recording_and_refuses_one_with_times(run, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 10 * RATE), RATE)
    for name, times in (("whole", ","), ("timed", "0,9")):
        (tmp_path / "long.csv").write_text(f"audio,patient,label,split,start,end\nlong.wav,x,wheeze,test,{times}\n")
        rsc("prepare", "table", tmp_path / "long.csv", tmp_path / name)
    assert evaluate(run, tmp_path / "whole")["recordings"] == 1
    assert "much longer than the model's clip" in refused("evaluate", run, "--data", tmp_path / "timed")
