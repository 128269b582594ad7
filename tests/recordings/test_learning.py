"""best-tiny learns from synthetic recordings, with cycle times or without."""

import csv

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, resample_poly, sosfilt

from rsc_dist import api
from rsc_dist.runs.calibration import read_calibrations
from rsc_dist.stream.distractors import distractor
from shards.corpora import synthetic
from tests.support import runs
from tests.support.commands import rsc


def train(data, out, *words):
    rsc("train", "--recipe", "best-tiny", "--data", data, "--out", out, "--stream.workers", 0, *words)
    return runs.result(out)["scores"]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    train(data, out := tmp_path_factory.mktemp("best"), "--train.epochs", 70)  # the quality takes longest to learn
    return out


def test_one_model_classes_cycles_finds_events_and_judges_recordings(run):
    scores = runs.result(run)["scores"]
    assert scores["test"]["score"] > 80 and scores["test"]["refused"] == 0
    assert scores["test-recordings"]["auroc"] > 0.9 and scores["test-recordings"]["segment_f1"] > 60


def test_the_verdicts_threshold_comes_from_validation(run):
    rows = [row for row in runs.predictions(run, "validation-recordings") if row["label"] == "normal"]
    threshold = read_calibrations(f"{run}/model")["recordings"].threshold
    assert rows and all(1 - float(row["normal"]) < threshold for row in rows)


def test_most_sounds_that_are_not_lungs_are_refused(run):
    model, rng = api.load_model(run), np.random.default_rng(0)
    labels = [model.predict(0.05 * distractor(rng, 40_000, 4000), 4000).label for _ in range(20)]
    assert labels.count("poor quality") >= 15


@pytest.mark.parametrize("mains_hz", [50, 60])
@pytest.mark.parametrize("overtones", [3, 8])
def test_mains_hum_is_refused(run, mains_hz, overtones):
    time = np.arange(40_000) / 4000
    hum = sum(np.sin(2 * np.pi * mains_hz * number * time) / number for number in range(1, overtones + 1))
    hiss = np.random.default_rng(0).normal(0, 0.01, len(time))
    assert api.load_model(run).predict(0.05 * (hum + hiss), 4000).label == "poor quality"


def test_a_stethoscope_that_cuts_the_bass_is_not_refused(run, tmp_path):
    model, diaphragm = api.load_model(run), butter(4, 200, "highpass", fs=4000, output="sos")
    for one in synthetic.make(tmp_path, 120):
        samples, rate = soundfile.read(one.audio)
        assert model.predict(sosfilt(diaphragm, resample_poly(samples, 4000, rate)), 4000).label != "poor quality"


def test_a_table_with_one_label_a_recording_trains_and_fine_tunes(run, tmp_path):
    with (tmp_path / "table.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["audio", "patient", "label", "split"])
        for one in synthetic.make(tmp_path, 690)[69:]:  # other patients than those of `run`
            table.writerow([one.audio.name, one.patient, one.describe_whole(0)["label"], one.split])
    rsc("prepare", "table", tmp_path / "table.csv", tmp_path / "data")
    for name, words in {"new": ("--train.epochs", 12), "tuned": ("--init", run, "--train.epochs", 2)}.items():
        scores = train(tmp_path / "data", tmp_path / name, *words)["test"]
        assert scores["recordings"] == 24 and scores["auroc"] > 0.85 and not scores["warnings"]
