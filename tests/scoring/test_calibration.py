import csv
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from rsc_dist.engine import launch
from rsc_dist.prediction.operating_point import _fit
from rsc_dist.runs import calibration_log
from rsc_dist.runs.calibration import Calibration, calibration_for, read_calibrations
from rsc_dist.scoring.calibrate import fit_probabilities
from rsc_dist.scoring.results import Scored
from rsc_dist.scoring.scorer import calibrated
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.seen import Seen
from shards.cycles import LABELS
from shards.dataset import Dataset
from shards.errors import UserError
from tests.scoring.clinic import evaluate, prepare, train, visits
from tests.support import runs
from tests.support.commands import refused, rsc
from tests.support.corpora import catalog_of


@pytest.fixture
def own_run(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def overconfident(size, refused_every=None):
    """Labels drawn from known probabilities, which the model states three times as sharply and with half the odds."""
    rng = np.random.default_rng(0)
    logits = rng.normal([1, 0, 0, -1], 1, (size, 4))
    labels = rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    refusals = np.where(np.arange(1, size + 1) % (refused_every or size + 1), "", "poor quality")
    stated = softmax(3 * (logits + np.log([2, 1, 1, 1])), axis=1)
    return Scored(catalog_of(np.arange(size) % 50, labels, size), np.arange(size), stated, refusals)


def entry(scored, calibration):
    return calibrated(scored, {"cycles": calibration}).summary(Seen(), 0, [])


def test_the_fit_finds_a_known_temperature_and_odds():
    scored = overconfident(4000)
    found = fit_probabilities(scored, with_odds=True)
    assert (found.temperature, found.abnormal_odds) == pytest.approx((3, 2), rel=0.1)
    assert entry(scored, found)["calibration_error"] < 3 < 15 < entry(scored, Calibration())["calibration_error"]


@pytest.mark.parametrize("measure", ["sensitivity", "specificity"])
def test_an_operating_point_is_just_reached_although_refusals_count_as_wrong(measure):
    scored = overconfident(1000, refused_every=20)
    assert 90 <= entry(scored, _fit(scored, measure, 90))["two_class"][measure] < 90.3
    with pytest.raises(UserError, match=r"cannot be above 9\d"):
        _fit(scored, measure, 99)


def test_recordings_fall_back_on_the_temperature_of_cycles_alone():
    assert calibration_for({"cycles": Calibration(2, 3, 0.1)}, "recordings") == Calibration(2)
    assert calibration_for({"recordings": Calibration(2, 3, 0.1)}, "cycles") == Calibration()


def test_training_stores_the_temperature_that_suits_validation_best(run, clinic, own_run):
    temperature, rows = read_calibrations(str(run / "model"))["cycles"].temperature, runs.predictions(run, "validation")
    logits = temperature * np.log([[float(row[name]) + 1e-9 for name in LABELS] for row in rows])

    def cost(temperature):
        chances = softmax(logits / temperature, axis=1)
        loss = log_loss([LABELS.index(row["label"]) for row in rows], chances, normalize=False, labels=range(4))
        return loss + np.log(temperature) ** 2 / 2

    assert cost(temperature) < min(cost(temperature * 1.05), cost(temperature / 1.05))
    (own_run / "model" / "calibration.json").unlink()
    raw, found = evaluate(own_run, clinic), runs.result(run)["scores"]["test"]
    assert raw["confusion"] == found["confusion"] and raw["calibration_error"] != found["calibration_error"]


def test_an_operating_point_on_validation(own_run, clinic, tmp_path):
    validation = runs.predictions(own_run, "validation")
    said = rsc("calibrate", own_run, "--sensitivity", 75)
    header, row = (line.split("  ") for line in said.out.splitlines()[:2])
    found = dict(zip(*([cell.strip() for cell in line if cell] for line in (header, row)), strict=True))
    assert (found["abnormal found"], found["size"]) == ("75.00", f"{len(validation)} cycles")

    threshold = read_calibrations(str(own_run / "model"))["cycles"].threshold
    assert evaluate(own_run, clinic, "--predictions", tmp_path / "test.csv")["left_out"] == 0
    rows = list(csv.DictReader((tmp_path / "test.csv").read_text().splitlines()))
    assert [row["predicted"] != "normal" for row in rows] == [1 - float(row["normal"]) >= threshold for row in rows]


def test_a_site_sets_its_own_point_and_may_change_it_but_is_not_scored_on_those_patients(own_run, tmp_path):
    """The site's table also has the patients whom the model was trained on."""
    site = prepare(tmp_path / "site", visits(range(44), take="b", split="train"))
    for target in (90, 50):
        said = rsc("calibrate", own_run, "--specificity", target, "--data", site).out
        assert f"{target}.00" in said.splitlines()[1].split()[2] and "80 cycles" in said and "96 more cycles" in said
    assert read_calibrations(str(own_run / "model"))["cycles"].set_for == "50% specificity"
    later = prepare(tmp_path / "later", visits(range(50), take="c", split="test"))
    assert evaluate(own_run, later)["cycles"] == 6 * 4
    assert not [file for file in (own_run / "model").iterdir() if b"mrn00" in file.read_bytes()]


def test_a_threshold_that_was_fitted_on_test_never_reaches_the_runs_own_scores(clinic, tmp_path):
    train(tmp_path / "plain", clinic)
    train(tmp_path / "set", clinic, "--score.test", "false")
    rsc("calibrate", tmp_path / "set", "--sensitivity", 50, "--data", clinic, "--split", "test")
    train(tmp_path / "set", clinic)
    assert runs.result(tmp_path / "set")["scores"] == runs.result(tmp_path / "plain")["scores"]
    assert read_calibrations(str(tmp_path / "set/model"))["cycles"].set_for == "50% sensitivity"


def test_fine_tuning_can_hold_out_patients_that_only_calibrated_the_first_model(own_run, tmp_path):
    site = prepare(tmp_path / "site", visits(range(100, 130), take="b"))
    rsc("calibrate", own_run, "--specificity", 90, "--data", site)
    train(tmp_path / "tuned", site, "--init", own_run, "--validation.folds", 3)
    assert runs.result(tmp_path / "tuned")["scores"]["validation"]["left_out"] == 0


def test_a_model_does_not_load_until_its_run_has_calibrated_it(clinic, tmp_path, monkeypatch):
    train(tmp_path / "reference", clinic)
    expected = read_calibrations(str(tmp_path / "reference" / "model"))
    with monkeypatch.context() as patch:
        patch.setattr(launch, "default_calibration", Mock(side_effect=SystemExit))
        with pytest.raises(SystemExit):
            train(killed_run := tmp_path / "killed", clinic)
    copied_model = shutil.copytree(killed_run / "model", tmp_path / "copied")
    unmarked_run = shutil.copytree(killed_run, tmp_path / "unmarked")
    (unmarked_run / "model" / "calibration.json").unlink()  # as release 0.1 left a killed run
    for source in (killed_run, copied_model, unmarked_run):
        assert "is not calibrated yet" in refused("evaluate", source, "--data", clinic)
        assert "is not calibrated yet" in refused("export", source, tmp_path / "exported")
    for run_directory in (killed_run, unmarked_run):
        assert "Training on" not in train(run_directory, clinic).err
        assert read_calibrations(str(run_directory / "model")) == expected != {}


@pytest.mark.parametrize("function_name", ["write_seen", "write_calibrations"])
def test_concurrent_calibrations_both_take_effect(own_run, tmp_path, monkeypatch, function_name):
    """The second command runs between the first one's read of the model's file and its write."""
    first_site = prepare(tmp_path / "first", visits(range(100, 110), take="b", split="train"))
    second_site = prepare(tmp_path / "second", visits(range(110, 120), take="b", split="train"))
    write = getattr(calibration_log, function_name)

    def write_after_second_calibration(directory, *arguments):
        if calibration_log.LOG_DIRECTORY not in Path(directory).parts:
            monkeypatch.setattr(calibration_log, function_name, write)
            rsc("calibrate", own_run, "--specificity", 80, "--data", second_site)
        write(directory, *arguments)

    monkeypatch.setattr(calibration_log, function_name, write_after_second_calibration)
    seen = Seen.of(catalog := Catalog([Dataset.open(str(first_site))]), catalog.rows("train", [0]))
    calibration = Calibration(threshold=0.3, set_for="90% sensitivity")
    calibration_log.commit_calibration(str(own_run), str(own_run / "model"), "recordings", calibration, seen)
    targets = {unit: stored.set_for for unit, stored in read_calibrations(str(own_run / "model")).items()}
    assert targets == {"recordings": "90% sensitivity", "cycles": "80% specificity"}
    later = prepare(tmp_path / "later", visits(range(100, 123), take="c", split="test"))
    assert evaluate(own_run, later)["cycles"] == 3 * 4


def test_mistakes(own_run, clinic, tmp_path):
    def message(run, *options):
        return refused("calibrate", run, "--sensitivity", *options)

    healthy = prepare(tmp_path / "healthy", visits([90], labels=["normal"] * 4, split="train"))
    assert "in percent" in message(own_run, 0.9)
    assert "the whole train set" in message(own_run, 90, "--data", clinic)
    assert "needs normal and abnormal cycles" in message(own_run, 90, "--data", healthy)
    assert "Give --data" in message(shutil.copytree(own_run / "model", tmp_path / "alone"), 90)
