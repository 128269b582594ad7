"""Tasks, from the label in a corpus to the target and the score. The audio is noise."""

import csv
import json
from collections import Counter

import numpy as np
import pytest

from rsc_dist import api
from rsc_dist.scoring import metrics
from rsc_dist.stream.targets import target
from rsc_dist.tasks import SHIPPED, column_task
from shards.cycles import LABELS
from shards.dataset import Dataset
from tests.support import corpora, runs
from tests.support.commands import refused, rsc

SHORT = "--train.max_steps", 2, "--train.batch_size", 2, "--stream.workers", 0, "--validation.share", 0
CE = "train", "--recipe", "pcmcl-tiny", "--labels", "classes", "--pairs.share", 0, "--matching.weight", 0, *SHORT
EVENTS = ["Normal", "Rhonchi", "Wheeze", "Stridor", "Coarse Crackle", "Fine Crackle", "Wheeze+Crackle"]


def scores_by_hand(rows):
    """Ours, and that of SPRSound's challenge."""
    sp, se = (
        100 * np.mean([row["predicted"] == row["label"] for row in rows if (row["label"] == "normal") == is_normal])
        for is_normal in (True, False)
    )
    return (sp + se) / 2, ((sp + se) / 2 + (2 * sp * se / (sp + se) if sp + se else 0)) / 2


def labels_of(run, scored="test"):
    return {row["key"]: row["label"] for row in runs.predictions(run, scored)}


def index_of(data, split="test"):
    return [row for row in Dataset.open(str(data)).index().to_pylist() if row["split"] == split]


@pytest.fixture(scope="module")
def sprsound(tmp_path_factory):
    """In each split, a recording with one event of each type."""
    root = tmp_path_factory.mktemp("sprsound")
    folders = [("train2022_wav", "train2022_json"), ("test2022_wav", "test2022_json/inter_test_json")]
    for patient, (audio, annotations) in enumerate(folders):
        events = [(400 * at, 400 * at + 400, kind) for at, kind in enumerate(EVENTS)]
        corpora.sprsound(root, audio, annotations, f"{patient}_4.0_0_p1_{patient}", events)
    rsc("prepare", "sprsound", root, root / "data")
    return root / "data"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Own columns. One test row has a ward that training lacks, and one training row has no outcome."""
    root = tmp_path_factory.mktemp("table")
    with (root / "cycles.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "patient", "split", "diagnosis", "severity", "ward", "outcome"])
        for n in range(9):
            corpora.write_noise(root / f"{n}.wav", seconds=1)
            own = ["COPD", "Healthy", "asthma" if n < 5 else "Asthma"][n % 3], ["mild", "clear"][n % 2]
            own += ("icu" if n == 8 else ["normal", "east"][n % 2], ["normal", "bad"][n % 2] if n else "")
            writer.writerow([f"{n}.wav", LABELS[n % 4], f"p{n}", "train" if n < 6 else "test", *own])
    rsc("prepare", "table", root / "cycles.csv", root / "data")
    return root / "data"


def test_sprsounds_score_is_the_mean_of_the_arithmetic_and_the_harmonic_mean():
    """Specificity 90 and sensitivity 30 have the means 60 and 45."""
    assert metrics.sprsound_score(np.array([[9, 1, 0], [3, 2, 1], [1, 2, 1]])) == pytest.approx(52.5)
    assert metrics.sprsound_score(np.array([[5, 0], [5, 0]])) == 25
    assert metrics.sprsound_score(np.array([[0, 5], [5, 0]])) == 0
    assert metrics.sprsound_score(np.array([[5, 0], [0, 0]])) is None


def test_binary(data, tmp_path):
    rsc(*CE, "--task", "binary", "--data", data, "--out", tmp_path, "--train.max_steps", 30, "--train.batch_size", 8)
    expected = {row["key"]: "normal" if row["label"] == "normal" else "abnormal" for row in index_of(data)}
    assert labels_of(tmp_path) == expected
    scores = runs.result(tmp_path)["scores"]["test"]
    assert [scores["score"], scores["sprsound_score"]] == pytest.approx(
        scores_by_hand(runs.predictions(tmp_path, "test"))
    )
    assert scores["classes"] == ["normal", "abnormal"] and 0 < scores["sprsound_score"] < scores["score"]


@pytest.mark.parametrize("method", [[], ["--labels", "three", "--pairs.share", 1], ["--direct.backbone", "tiny"]])
def test_sprsounds_seven_events(sprsound, tmp_path, method):
    rsc(*CE, "--task", "sprsound-events", "--data", sprsound, "--out", tmp_path, *method)
    classes = [name.lower() for name in EVENTS]
    assert list(labels_of(tmp_path).values()) == classes
    assert list(api.load_model(tmp_path).predict(np.sin(np.arange(8000)), 4000).probabilities) == classes
    scores = runs.result(tmp_path)["scores"]["test"]
    assert [scores["score"], scores["sprsound_score"]] == pytest.approx(
        scores_by_hand(runs.predictions(tmp_path, "test"))
    )


def test_the_default_task_merges_sprsounds_events_and_has_no_score_of_theirs(sprsound, tmp_path):
    rsc(*CE, "--data", sprsound, "--out", tmp_path)
    assert list(labels_of(tmp_path).values()) == ["normal", *["wheeze"] * 3, *["crackle"] * 2, "both"]
    assert "sprsound_score" not in runs.result(tmp_path)["scores"]["test"]


def test_sprsounds_recordings_have_five_classes(tmp_path):
    kinds = {
        "Normal": "Normal",
        "DAS": "Fine Crackle",
        "CAS": "Wheeze",
        "CAS & DAS": "Wheeze+Crackle",
        "Poor Quality": None,
    }
    folders = [("train2022_wav", "train2022_json"), ("test2022_wav", "test2022_json/inter_test_json")]
    for split, (audio, annotations) in enumerate(folders):
        for n, (kind, event) in enumerate(kinds.items()):
            name = f"{split}{n}_4.0_0_p1_{n}"
            corpora.sprsound(tmp_path, audio, annotations, name, [(100, 900, event)] if event else [])
            file = tmp_path / annotations / f"{name}.json"
            file.write_text(json.dumps(json.loads(file.read_text()) | {"record_annotation": kind}))
    rsc("prepare", "sprsound", tmp_path, tmp_path / "data")
    run = tmp_path / "run"
    rsc(
        "train",
        "--recipe",
        "best-tiny",
        "--task",
        "sprsound-recordings",
        "--data",
        tmp_path / "data",
        "--out",
        run,
        *SHORT,
    )
    assert Counter(labels_of(run).values()) == Counter(kind.lower() for kind in kinds)
    expected = scores_by_hand(runs.predictions(run, "test"))[1]
    assert runs.result(run)["scores"]["test"]["sprsound_score"] == pytest.approx(expected)


def test_any_column_is_a_task_with_its_normal_class_first(table, tmp_path):
    rsc(*CE, "--task", "diagnosis", "--data", table, "--out", tmp_path / "run")
    assert sorted(labels_of(tmp_path / "run").values()) == ["asthma", "copd", "healthy"]
    model = api.load_model(tmp_path / "run")
    assert model.task.classes == ("healthy", "asthma", "copd")
    assert model.evaluate(table)[0]["confusion"] == runs.result(tmp_path / "run")["scores"]["test"]["confusion"]

    rsc(*CE, "--task", "severity", "--normal_class", "Mild", "--data", table, "--out", tmp_path / "other")
    assert api.load_model(tmp_path / "other").task.classes == ("mild", "clear")


def test_the_targets_of_single_cycles_and_of_pairs():
    events, wards = SHIPPED["sprsound-events"], column_task("ward", ["b", "Normal", "a"], None)
    assert [target(np.array([n]), events, "classes") for n in range(7)] == list(range(7))
    assert target(np.array([0, 3]), events, "three") == [1, 0, 0, 1, 0, 0, 0]
    assert target(np.array([0, 1]), SHIPPED["binary"], "classes") == 1
    assert target(np.array([1, 2]), SHIPPED["icbhi"], "classes") == 3
    assert target(np.array([2, 1]), wards, "two") == [1, 1]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--task", "ward"], "has the ward 'icu'. The task's classes are: normal, east."),
        (["--task", "outcome"], "which has no outcome"),
        (["--task", "sprsound-events"], "outside the task sprsound-events"),
        (["--task", "severity"], "--normal_class. The values are: clear, mild."),
        (["--task", "severity", "--normal_class", "none"], "--normal_class. The values are: clear, mild."),
        (["--task", "binray"], "must be one of icbhi, binary"),
        (["--task", "binary", "--normal_class", "normal"], "takes no normal_class"),
        (["--task", "sprsound-recordings"], "is about whole recordings"),
        (["--task", "diagnosis", "--pairs.share", 1], "--labels three"),
    ],
)
def test_a_label_outside_the_task_and_other_mistakes_are_refused(table, tmp_path, words, expected):
    message = refused(*CE, "--data", table, "--out", tmp_path, *words)
    assert expected in message and message.count("\n") == 1
