"""Cross-validation in a sweep. Results are planted, so that the right scores are known."""

import csv
import json
from pathlib import Path

import pytest
import yaml

from rsc_dist.settings import recipe
from rsc_dist.sweeps import grid, plans
from shards import store
from shards.dataset import Dataset
from shards.errors import UserError
from tests.support.commands import rsc


def read(tmp_path, text, **flags):
    (tmp_path / "cv.yaml").write_text(f"recipe: pcmcl-tiny\n{text}")
    return grid.read(str(tmp_path / "cv.yaml"), str(tmp_path), flags)


def table(folder, name):
    return list(csv.DictReader(Path(folder, "tables", f"cv-{name}.csv").read_text().splitlines()))


def plant(run, **sets):
    """Each set is (patient, label, predicted) for its cycles."""
    scores = {}
    for name, cycles in sets.items():
        lines = [f"{at},{patient},{label},{said},0.5,0.5\n" for at, (patient, label, said) in enumerate(cycles)]
        store.write(
            f"{run}/predictions/{name}.csv", "".join(["key,patient,label,predicted,normal,wheeze\n", *lines]).encode()
        )
        right = 100 * sum(label == said for _, label, said in cycles) / len(cycles)
        scores[name] = {"specificity": right, "sensitivity": right, "score": right}
    store.write_json(f"{run}/result.json", {"scores": scores, "data": [{"corpus": "table", "digest": "d"}]})


def patients(numbers, right):
    """Each has a normal cycle and a wheeze."""
    pairs = [("normal", "normal" if right else "wheeze"), ("wheeze", "wheeze" if right else "normal")]
    return [(f"p{number}", *pair) for number in numbers for pair in pairs]


def test_a_rendered_sweep_has_every_fold_of_every_row_and_seed(tmp_path):
    read(tmp_path, "folds: 3\nseeds: [0, 7]\ngrid: {train.epochs: [1, 2]}")
    text = rsc("sweep", "render", tmp_path / "cv.yaml", "--data", "s3://b/data", "--out", "s3://b/out").out
    config_map, job = yaml.safe_load_all(text)
    configs = [recipe.build(run) for run in json.loads(config_map["data"]["plan.json"])["runs"].values()]
    found = [(one.train.epochs, one.seed, one.validation.folds, one.validation.fold) for one in configs]
    assert found == [(epochs, seed, 3, fold) for epochs in (1, 2) for seed in (0, 7) for fold in range(3)]
    assert job["spec"]["completions"] == len({one.out for one in configs}) == 12
    assert not read(tmp_path, "folds: 3").runs.keys() & read(tmp_path, "folds: 4").runs.keys()


def test_hold_out_takes_the_values_of_the_train_split_or_of_the_file(data, tmp_path):
    def held_out(text, **flags):
        return [config.validation.hold_out for config in read(tmp_path, text, **flags).runs.values()]

    devices = {row["device"] for row in Dataset.open(data).index().to_pylist() if row["split"] == "train"}
    assert held_out("hold_out: device", data=[data]) == [f"device={device}" for device in sorted(devices)]
    assert held_out("hold_out: {ward: [no, 010, a/b, a b]}") == ["ward=no", "ward=010", "ward=a/b", "ward=a b"]
    with pytest.raises(UserError, match="two or more values of devise"):
        held_out("hold_out: devise", data=[data])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("folds: 1", "at least 2"),
        ("folds: yes", "a whole number"),
        ("folds: 2\nhold_out: device", "not both"),
        ("folds: 2\noverrides: {validation.folds: 3}", "Do not set them as well"),
        ("hold_out: device", "Give --data"),
        ("hold_out: {patient: [7, 8]}", "cannot name a patient"),
        ("hold_out: {device: Meditron}", "a column with its values"),
        ("folds: 1000\nseeds: [0, 1, 2]", "at most 2000"),
    ],
)
def test_mistakes(tmp_path, text, expected):
    with pytest.raises(UserError, match=expected):
        read(tmp_path, text)


def test_the_report_pools_a_seeds_folds_and_does_not_take_them_for_seeds(tmp_path):
    sweep = read(tmp_path, "folds: 2\nseeds: [3, 4, 5]")
    plans.record_tables(sweep.out, sweep.tables)
    # The folds have 30 and 10 patients. Seed 3 gets the first right and seed 4 the second; seed 5 lacks one.
    for config in list(sweep.runs.values())[:5]:
        fold, right = config.validation.fold, config.validation.fold == config.seed - 3
        held_out = range(30, 40) if fold else range(30)
        plant(config.out, validation=patients(held_out, right), test=patients(range(50, 70), right))
    rsc("report", tmp_path)

    pooled = table(tmp_path, "validation-pooled")
    assert [(row["seed"], row["score"], row["patients"]) for row in pooled] == [
        ("3", "75.0", "40"),
        ("4", "25.0", "40"),
    ]
    low, high = map(float, pooled[0]["95% interval"].split(" to "))
    assert 55 < low < 68 and 82 < high < 92  # 30 of 40 patients
    (validation,), (test,) = table(tmp_path, "validation"), table(tmp_path, "test-in-distribution")
    assert (validation["seeds"], validation["score"], test["score"]) == ("2 of 3", "50.00 ± 35.36", "50.00 ± 0.00")
    assert [(row["held out"], row["runs"]) for row in table(tmp_path, "validation-by-fold")] == [
        ("fold 0", "3 of 3"),
        ("fold 1", "2 of 3"),
    ]


@pytest.mark.parametrize(
    ("text", "first_patient", "expected"),
    [("folds: 2", 5, True), ("folds: 2", 6, False), ("hold_out: {device: [old, new]}", 5, False)],
)
def test_the_report_warns_of_stored_folds_that_share_a_patient(tmp_path, text, first_patient, expected):
    sweep = read(tmp_path, text)
    plans.record_tables(sweep.out, sweep.tables)
    for config, held_out in zip(sweep.runs.values(), (range(6), range(first_patient, 12)), strict=True):
        plant(config.out, validation=patients(held_out, True))
    rsc("report", tmp_path)
    assert ("some patients are in two folds" in (tmp_path / "report.html").read_text()) == expected


def test_a_fold_that_has_only_recordings_is_not_pooled_with_cycles(tmp_path):
    sweep = read(tmp_path, "hold_out: {device: [timed, untimed]}")
    plans.record_tables(sweep.out, sweep.tables)
    timed, untimed = (config.out for config in sweep.runs.values())
    plant(timed, validation=patients(range(6), True), **{"validation-recordings": patients(range(6), True)})
    plant(untimed, validation=patients(range(6, 8), False))
    for run, name in ((timed, "validation-recordings"), (untimed, "validation")):
        result = store.read_json(f"{run}/result.json")
        result["scores"][name]["recordings"] = 1
        store.write_json(f"{run}/result.json", result)
    rsc("report", tmp_path)
    pooled = [table(tmp_path, f"{name}-pooled")[0] for name in ("validation", "validation-whole-recordings")]
    assert [(row["score"], row["patients"]) for row in pooled] == [("100.0", "6"), ("75.0", "8")]
