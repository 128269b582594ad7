"""Cross-validation from the sweep file to the report and the ensemble, with a few steps of real training."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from rsc_dist.runs.calibration import read_calibrations
from rsc_dist.sweeps import grid
from shards import store
from shards.dataset import Dataset
from tests.support import runs
from tests.support.commands import rsc

SWEEP = "recipe: best-tiny\nfolds: 2\noverrides: {train.max_steps: 3, validation.share: 0.3, stream.workers: 0}"


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def folds(data, tmp_path_factory):
    """The folds' runs, each made by the command of its Pod."""
    out = tmp_path_factory.mktemp("folds")
    (out / "cv.yaml").write_text(SWEEP)
    sweep = grid.read(str(out / "cv.yaml"), str(out), {"data": [data]})
    (out / "plan.json").write_text(sweep.to_json())
    for index in range(2):
        rsc("sweep", "work", out / "plan.json", "--index", index)
    assert "2 of 2 runs are done already" in rsc("sweep", "run", out / "cv.yaml", "--data", data, "--out", out).err
    return [Path(config.out) for config in sweep.runs.values()]


def test_each_training_cycle_is_scored_once_by_a_model_that_never_saw_its_patient(folds, data):
    train = [row["key"] for row in Dataset.open(data).index().to_pylist() if row["split"] == "train"]
    assert sorted(row["key"] for run in folds for row in runs.predictions(run, "validation")) == sorted(train)
    for run in folds:
        held_out, tuning = ({row["patient"] for row in runs.predictions(run, one)} for one in ("validation", "tuning"))
        seen = {name.rpartition("/")[2] for name in store.read_json(f"{run}/patients.json")["patients"]}
        assert len(held_out) == len(seen) == 8 and not held_out & seen and tuning < seen


@pytest.mark.parametrize(
    ("scored", "table"), [("validation", "validation"), ("validation-recordings", "validation-whole-recordings")]
)
def test_the_report_pools_the_held_out_predictions(folds, scored, table):
    rows = [row for run in folds for row in runs.predictions(run, scored)]
    is_abnormal, is_flagged = ([row[name] != "normal" for row in rows] for name in ("label", "predicted"))
    chance = np.array([1 - float(row["normal"]) for row in rows])
    gaps = [(chance - is_abnormal)[(low / 10 <= chance) & (chance < (low + 1) / 10)].sum() for low in range(10)]

    (pooled,) = rows_of(folds[0].parents[1] / "tables" / f"cv-{table}-pooled.csv")
    assert float(pooled["AUROC"]) == pytest.approx(roc_auc_score(is_abnormal, chance), abs=1e-3)
    assert float(pooled["abnormal found"]) == pytest.approx(100 * recall_score(is_abnormal, is_flagged))
    assert float(pooled["calibration error"]) == pytest.approx(100 * np.abs(gaps).sum() / len(rows), abs=1e-4)
    assert pooled["patients"] == "16"


def test_the_folds_models_predict_as_an_ensemble(folds, data, tmp_path):
    said = rsc("evaluate", *folds, "--data", data, "--json", "--predictions", tmp_path / "all.csv")
    each = [[float(row["normal"]) for row in runs.predictions(run, "test")] for run in folds]
    together = [float(row["normal"]) for row in rows_of(tmp_path / "all.csv")]
    assert together == pytest.approx(np.mean(each, axis=0), abs=1e-5) and each[0] != each[1]
    assert json.loads(said.out)["scores"]["test"]["left_out"] == 0
    assert "whole train set" in rsc("evaluate", *folds, "--data", data, "--split", "train", status=2).err


@pytest.mark.parametrize(("per", "tuning"), [("recording", "tuning-recordings"), ("cycle", "tuning")])
def test_a_folds_operating_point_is_set_on_its_tuning_patients(folds, tmp_path, per, tuning):
    run = shutil.copytree(folds[0], tmp_path / "run")
    said = rsc("calibrate", run, "--sensitivity", 50, "--per", per)
    assert f" {len(runs.predictions(run, tuning))} {per}s" in said.out
    found = {unit: one.set_for for unit, one in read_calibrations(str(run / "model")).items()}
    assert found == {"cycles": None, "recordings": None} | {f"{per}s": "50% sensitivity"}
