"""A sweep shows no result under settings, data or weights that did not give it. Nothing here trains."""

import json
import shutil
from pathlib import Path

import pytest

from rsc_dist.sweeps import grid, plans, status
from shards import store
from shards.errors import UserError
from tests.support.commands import refused, rsc
from tests.support.servers import ROOT

RUN = "tiny-e240ca0f67-seed0"
SCORES = Path("sweep/tables/sweep-test-in-distribution.csv")


@pytest.fixture(autouse=True)
def finished_sweep(tmp_path, monkeypatch):
    """sweep.yaml, whose one run on data/ is done in sweep/."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored"))


def read(text, file="mine.yaml", **flags):
    store.write(file, text.encode())
    return grid.read(file, "out", flags)


def row_names(sweep):
    return [row["name"] for table in sweep.tables.values() for row in table["rows"]]


def states(*words):
    return [
        run["state"] for run in json.loads(rsc("sweep", "status", "sweep.yaml", "--out", "sweep", "--json", *words).out)
    ]


def pod(data, index):
    """The command of a Pod of the rendered sweep."""
    Path("plan.json").write_text(grid.read("sweep.yaml", "sweep", {"data": [data]}).to_json())
    return "sweep", "work", "plan.json", "--index", index


def add_seed():
    Path("sweep.yaml").write_text(Path("sweep.yaml").read_text() + "seeds: [0, 1]\n")


@pytest.mark.parametrize(
    ("rows", "key", "where"),
    [
        ("grid: {train: {lr: [0.1, 0.2]}}", "train.lr", "the grid"),
        ("variants: {plain: , fast: {train.lr: 0.1}}", "train.lr", "the variant fast"),
        ("variants: {plain: , tuned: {init: earlier}}", "init", "the variant tuned"),
    ],
)
def test_a_flag_cannot_replace_what_tells_rows_apart(rows, key, where):
    with pytest.raises(UserError, match=f"--{key} would replace the value in {where}"):
        read(f"recipe: pcmcl-tiny\n{rows}", **{key: "0.5"})


def test_the_grid_cannot_replace_a_variants_setting():
    with pytest.raises(UserError, match="both the variant fast and the grid"):
        read("recipe: pcmcl-tiny\nvariants: {fast: {train.lr: 0.1}}\ngrid: {train.lr: [0.2]}")


def test_the_report_names_the_flags_that_changed_every_run():
    sweep = read("recipe: pcmcl-tiny\noverrides: {train.lr: 0.1}", **{"train.lr": "0.5", "stream.workers": "2"})
    assert [config.train.lr for config in sweep.runs.values()] == [0.5]
    plans.record_tables("out", sweep.tables)
    assert "Every run was given --train.lr 0.5." in Path(rsc("report", "out").out.strip()).read_text()


def test_variants_keep_the_names_that_yaml_would_change():
    names = ["no", "off", "on", "1", "1.0", "010", "8", "null", "1:30"]
    variants = "".join(f"  {name}: {{train.epochs: {epochs}}}\n" for epochs, name in enumerate(names, 1))
    sweep = read(f"recipe: pcmcl-tiny\nvariants:\n{variants}published:\n  no: {{test: [1, 2, 3]}}")
    assert row_names(sweep) == names and len(sweep.runs) == len(names)
    assert sweep.tables["mine"]["rows"][0]["published"] == {"test": [1, 2, 3]}


def test_a_password_in_a_grid_reaches_no_name_and_no_file():
    links = ["https://me:hunter2@127.0.0.1/w.pt", "https://127.0.0.1/w.pt?key=hunter2"]
    sweep = read(f"recipe: ce-small\ngrid: {{audio.weights: {links}, train.epochs: [1]}}")
    name = "audio.weights https://127.0.0.1/w.pt, train.epochs 1"
    assert row_names(sweep) == [name, f"{name} (row 2)"]
    assert [config.audio.weights for config in sweep.runs.values()] == links
    plans.record_tables("out", sweep.tables)
    rsc("report", "out")
    assert not any("hunter2" in f"{path} {path.read_text()}" for path in Path("out").rglob("*.*"))


def test_two_files_of_one_name_each_keep_their_table():
    def record(file, variant):
        plans.record_tables("out", read(f"recipe: pcmcl-tiny\nvariants: {{{variant}}}", file).tables)
        return {name: [row["name"] for row in table["rows"]] for name, table in plans.read_tables("out").items()}

    record("a/lr.yaml", "a: {}")
    assert record("b/lr.yaml", "b: {}") == {"lr": ["a"], "lr-2": ["b"]}
    assert record("b/lr.yaml", "edited: {}") == {"lr": ["a"], "lr-2": ["edited"]}
    assert record("moved/lr.yaml", "a: {}, more: {}") == {"lr": ["a", "more"], "lr-2": ["edited"]}


def test_the_releases_table_is_replaced_and_not_repeated():
    add_seed()
    rsc(*pod("data", 0))
    assert [len(table["rows"][0]["runs"]) for table in plans.read_tables("sweep").values()] == [2]


def test_other_data_is_refused_by_every_pod_and_is_never_called_done(data):
    add_seed()
    words = "sweep.yaml", "--out", "sweep", "--data", data
    assert "holds another run" in refused("sweep", "run", *words)
    assert "holds another run" in refused("sweep", "status", *words)
    assert states() == states("--data", "data") == states("--data", "/mnt/shared/absent") == ["done", "waiting"]

    for index in (1, 0):
        assert "holds another run" in refused(*pod(data, index))
    assert states() == ["failed", "failed"] and [path.name for path in Path("sweep/runs").iterdir()] == [RUN]
    rsc(*pod("data", 0))
    assert states() == ["done", "failed"]


def test_a_result_that_a_later_launch_refused_is_left_out_until_it_is_found_done():
    status.record_failure("sweep", RUN, "the content of audio.weights was a and is now b")
    rsc("report", "sweep")
    assert states() == ["failed"] and "0 of 1,missing" in SCORES.read_text()
    rsc("sweep", "run", "sweep.yaml", "--data", "data", "--out", "sweep")
    assert states() == ["done"] and "1 of 1" in SCORES.read_text()


@pytest.mark.parametrize("key", ["data", "the content of audio.weights", "the content of init"])
def test_seeds_with_other_data_or_weights_are_not_averaged(key):
    add_seed()
    plans.record_tables("sweep", grid.read("sweep.yaml", "sweep", {}).tables)
    other = shutil.copytree(f"sweep/runs/{RUN}", f"sweep/runs/{RUN[:-1]}1")
    assert states() == ["done", "done"]
    stored = store.read_json(f"{other}/run.json")
    stored["identity"][key] = "another"
    store.write_json(f"{other}/run.json", stored)
    assert f"other data or weights than {RUN}" in Path(rsc("report", "sweep").out.strip()).read_text()
    assert states() == ["done", "failed"] and "1 of 2" in SCORES.read_text()
