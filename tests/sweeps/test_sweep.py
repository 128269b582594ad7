import csv
import json
import shutil
import statistics
import time
from pathlib import Path

import pytest

from rsc_dist.sweeps import grid, machine, plans, status
from shards import store
from tests.support import runs
from tests.support.commands import refused, rsc
from tests.support.servers import ROOT

SHIPPED = ROOT / "launch" / "sweeps"


def read(tmp_path, text, **overrides):
    (tmp_path / "sweep.yaml").write_text(text)
    return grid.read(str(tmp_path / "sweep.yaml"), "out", overrides)


@pytest.mark.parametrize(("name", "rows", "distinct"), [("bts-card", 19, 16), ("pcmcl", 16, 12)])
def test_rows_that_the_papers_tables_share_run_once(name, rows, distinct):
    sweep = grid.read(str(SHIPPED / f"{name}.yaml"), "out", {})
    assert [len(row["runs"]) for table in sweep.tables.values() for row in table["rows"]] == [5] * rows
    assert len(sweep.runs) == 5 * distinct


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_sweep_is_valid(path):
    assert grid.read(str(path), "out", {}).runs


def test_a_name_comes_from_the_settings_that_define_the_result(tmp_path):
    first = read(tmp_path, "recipe: ce-small\nseeds: [0]\ngrid: {train.lr: [1e-4, 1e-5]}")
    grown = (
        "recipe: ce-small\nseeds: [3, 0]\nvariants: {a: {}, b: {labels: three}}\ngrid: {train: {lr: [0.00001, 0.0001]}}"
    )
    second = read(tmp_path, grown, **{"audio.weights": "/elsewhere", "stream.workers": 3})
    assert len(first.runs) == 2 and len(second.runs) == 8 and first.runs.keys() < second.runs.keys()
    assert [row["name"] for row in second.tables["sweep"]["rows"]][:2] == ["a, train.lr 1e-05", "a, train.lr 0.0001"]
    assert len(read(tmp_path, "recipe: ce-small\ngrid: {audio.weights: [a/one, a/two]}").runs) == 2
    (tmp_path / "other.yaml").write_text("extends: ce-small\naudio.weights: a/two")
    assert len(read(tmp_path, "variants: {a: {recipe: ce-small}, b: {recipe: other.yaml}}").runs) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("recipe: pcmcl-tiny\nvariants: {fine: {}, last: {train.epoch: 1}}", "last: there is no setting train.epoch"),
        ("recipe: pcmcl-tiny\nvariants: {fine: {}, huge: {train.batch_size: 9000}}", "huge: 210 training examples"),
        ("recipe: pcmcl-tiny\nseed: [1]", "Did you mean seeds?"),
        ("recipe: pcmcl-tiny\nseeds: [1, 1]", "distinct"),
        ("recipe: pcmcl-tiny\ngrid: {train.lr: 1}", "needs a list"),
        ("recipe: pcmcl-tiny\nvariants: {one: {}}\npublished: {ome: {test: [1, 2, 3]}}", "Did you mean one?"),
        ("seeds: [0]", "no recipe"),
        ("variants: {fine: {recipe: pcmcl-tiny}, b: {recipe: ce-beats}}", "b: the audio weights BEATs_iter3"),
        ("include: [sweep.yaml]", "include itself"),
        (f"recipe: pcmcl-tiny\nseeds: {list(range(50))}\ngrid: {{train.epochs: {list(range(50))}}}", "at most 2000"),
    ],
)
def test_all_runs_are_checked_before_any_starts(data, tmp_path, text, expected):
    (tmp_path / "sweep.yaml").write_text(text)
    assert expected in refused("sweep", "run", tmp_path / "sweep.yaml", "--data", data, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


SWEEP = """
recipe: bts-card-tiny
seeds: {seeds}
overrides: {{train.max_steps: 40, stream.workers: 0}}
variants:
  {more}
  plain: {{}}
published:
  plain: {{test: [80.5, 40.5, 60.5]}}
"""


def test_a_sweep_runs_here_past_a_failure_and_grows_without_rerunning(data, tmp_path):
    file, out = tmp_path / "mine.yaml", tmp_path / "out"
    words = file, "--data", data, "--out", out
    file.write_text(SWEEP.format(seeds=[0], more="diverges: {train.lr: 1.0e+30}"))
    said = rsc("sweep", "run", *words, "--per-gpu", 2, status=1)
    assert said.err.rindex("Starting") < said.err.index("failed; see") and "1 of 2 runs did not finish" in said.err
    failed, done = json.loads(rsc("sweep", "status", *words, "--json").out)
    assert (failed["state"], done["state"], done["step"]) == ("failed", "done", 40) and "not finite" in failed["error"]
    assert "diverges,0 of 1,missing,missing,missing" in (out / "tables" / "mine-test-in-distribution.csv").read_text()
    assert "not finite" in (out / "report.html").read_text()

    file.write_text(SWEEP.format(seeds=[0, 1], more=""))
    assert "waiting" in rsc("sweep", "status", *words).out
    assert "1 of 2 runs are done already" in rsc("sweep", "run", *words).err
    assert len(list((out / "runs" / done["run"] / "attempts").iterdir())) == 1
    both = [runs.result(out / "runs" / done["run"].replace("seed0", f"seed{seed}")) for seed in (0, 1)]
    scores = [result["scores"]["test"]["score"] for result in both]
    (row,) = csv.DictReader((out / "tables" / "mine-test-in-distribution.csv").read_text().splitlines())
    assert row["score"] == f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}" and scores[0] != scores[1]
    assert (row["runs"], row["published score"]) == ("2 of 2", "60.5")
    by_device = (out / "tables" / "mine-test-in-distribution-by-device.csv").read_text().splitlines()
    assert len(by_device) == 3
    for row in csv.DictReader(by_device):
        scores = [result["scores"]["test"]["subgroups"]["device"][row["device"]]["score"] for result in both]
        assert row["score"] == f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"
    assert "do not exist" in refused("sweep", "run", *words, "--init", tmp_path / "absent")
    assert "by alpha" in Path(rsc("report", out).out.strip()).read_text()


def test_a_report_compares_each_row_with_the_first(trained, tmp_path):
    for name, run in trained.items():
        shutil.copytree(run, tmp_path / "runs" / name)
    rows = [{"name": name, "runs": [name], "published": {}} for name in ("absent", *trained)]
    plans.record_tables(str(tmp_path), {"two": {"format": 1, "title": "Two", "rows": rows}})
    assert "within the noise" in Path(rsc("report", tmp_path).out.strip()).read_text()
    table = (tmp_path / "tables" / "two-test-in-distribution-differences.csv").read_text()
    (first, second), found = csv.DictReader(table.splitlines()), [runs.result(r)["scores"] for r in trained.values()]
    difference = found[1]["test"]["score"] - found[0]["test"]["score"]
    low, high = map(float, second["its 95% interval"].lstrip("'").split(" to "))
    assert float(second["above the first row"]) == pytest.approx(difference, abs=1e-5) and low <= difference <= high
    own = found[0]["test"]["intervals"]["score"]
    assert [float(end) for end in first["95% interval"].split(" to ")] == pytest.approx(own, abs=1.5)

    shutil.rmtree(tmp_path / "runs" / "pcmcl-tiny" / "predictions")
    assert "within the noise" not in Path(rsc("report", tmp_path).out.strip()).read_text()


def test_status_tells_running_from_stalled_and_stopped(tmp_path):
    reports = {"a": ("running", 5), "b": ("running", 700), "c": ("stopped", 700), "d": ("running", 50)}
    for name, (state, age) in reports.items():
        store.write_json(f"{tmp_path}/runs/{name}/status.json", {"state": state, "time": time.time() - age, "step": 7})
    status.record_failure(str(tmp_path), "d", "out of memory")
    found = status.standings(str(tmp_path), "abcde")
    assert [one.state for one in found.values()] == ["running", "stalled", "waiting", "failed", "waiting"]
    assert (found["c"].step, found["d"].error) == (7, "out of memory")


@pytest.mark.parametrize(
    ("visible", "present", "expected"), [("2, 5", 2, ["2", "5"]), ("0,97", 1, ["0"]), ("97", 0, []), ("", 0, [])]
)
def test_the_gpus_at_hand_are_the_visible_ones_that_exist(monkeypatch, visible, present, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("torch.cuda.device_count", lambda: present)
    assert machine.gpus() == expected


@pytest.mark.parametrize(
    ("gpus", "users_limit", "expected"),
    [
        ([], "", ["- 4 4 - PASSIVE"] * 2),
        ([], "2", ["- 2 2 - PASSIVE"] * 2),
        ([], "64", ["- 4 4 - PASSIVE"] * 2),
        (["3", "5"], "1", ["3 1 4 1 PASSIVE", "5 1 4 1 PASSIVE"]),
    ],
)
def test_each_run_gets_its_share_of_the_machine(data, tmp_path, monkeypatch, gpus, users_limit, expected):
    names = "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "RSC_CORES", "RSC_GPUS", "OMP_WAIT_POLICY"
    (python := tmp_path / "python").write_text("#!/bin/sh\necho " + " ".join(f"${{{name}:--}}" for name in names))
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))  # each run prints its variables, and does not train
    monkeypatch.setattr(machine, "gpus", lambda: gpus)
    monkeypatch.setenv("RSC_CORES", "8")
    monkeypatch.setenv("OMP_NUM_THREADS", users_limit)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    (file := tmp_path / "two.yaml").write_text("recipe: pcmcl-tiny\nseeds: [0, 1]")
    rsc("sweep", "run", file, "--data", data, "--out", tmp_path, "--per-gpu", 3)
    assert [log.read_text().strip() for log in sorted((tmp_path / "logs").iterdir())] == expected
