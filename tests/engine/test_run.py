import math
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from rsc_dist.checks.weights import RandomWeights
from rsc_dist.runs.folder import RunFolder
from rsc_dist.settings import recipe
from shards import store
from shards.dataset import Dataset
from tests.support import corpora, runs
from tests.support.commands import launch, refused, rsc


def words(data, out, *more, name="pcmcl-tiny"):
    return "train", "--recipe", name, "--data", data, "--out", out, "--train.precision", "fp32", *more


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    url = tmp_path_factory.mktemp("other")
    rsc("prepare", "icbhi", corpora.icbhi(tmp_path_factory.mktemp("source")), url)
    return url


@pytest.mark.parametrize(("name", "epochs"), [("pcmcl-tiny", 5), ("bts-card-tiny", 10)])
def test_a_method_learns_and_its_run_is_complete(data, other, tmp_path, name, epochs):
    said = rsc(*words(data, tmp_path, "--ood", other, "--train.epochs", epochs, name=name))
    result = runs.result(tmp_path)
    assert {name: s["cycles"] for name, s in result["scores"].items()} == {"validation": 30, "test": 105, "ood": 2}
    assert result["scores"]["test"]["score"] > 75
    assert f"{result['scores']['test']['score']:.2f}" in said.out
    assert result["data"][0]["digest"] == Dataset.open(data).digest and "best_on_test" not in result
    assert recipe.load(str(tmp_path / "config.yaml")).train.epochs == epochs

    rows = runs.predictions(tmp_path, "test")
    assert list(rows[0])[:5] == ["key", "patient", "label", "predicted", "normal"]
    right = [[r["label"] == r["predicted"] for r in rows if (r["label"] == "normal") == n] for n in (True, False)]
    assert result["scores"]["test"]["score"] == pytest.approx(50 * sum(sum(r) / len(r) for r in right))

    history = RunFolder(str(tmp_path)).history()
    best = max((line for line in history if "validation" in line), key=lambda line: line["validation"]["score"])
    assert result["model"] == {"chosen_by": "validation", "epoch": best["epoch"], "step": best["step"]}
    assert result["scores"]["validation"]["score"] == best["validation"]["score"]
    assert not any("test" in line for line in history)


def test_the_two_methods_learn_together(data, tmp_path):
    pcmcl = "--labels", "three", "--pairs.share", 1, "--matching.weight", 0.1, "--clip.seconds", 3
    rsc(*words(data, tmp_path, *pcmcl, "--train.epochs", 6, name="bts-card-tiny"))
    terms = RunFolder(str(tmp_path)).history()[0]["terms"]
    assert terms.keys() == {"factual", "counterfactual", "kl", "direct", "location", "device", "matching"}
    assert runs.result(tmp_path)["scores"]["test"]["score"] > 75


def test_the_main_job_streams_from_s3_and_writes_back(bucket):
    rsc("prepare", "synthetic", f"{bucket}/data", "--cycles", 345, "--shard-mb", 0.7)
    job = "--recipe", "pcmcl-tiny", "--data", f"{bucket}/data", "--out", f"{bucket}/run", "--train.max_steps", 5
    assert "sensitivity" in launch("one-gpu", *job, ranks=1).finish()
    files = store.sizes(f"{bucket}/run", recursive=True)
    assert {"config.yaml", "metrics.jsonl", "model/model.safetensors", "predictions/test.csv"} < files.keys()
    assert runs.result(f"{bucket}/run")["world_size"] == 1
    assert not any(b"rsc-tests" in store.read(f"{bucket}/run/{name}") for name in files)
    assert "too small" in refused("train", *job, "--out", f"{bucket}/new", "--stream.cache_gb", 0.001)


def test_without_validation_the_last_epoch_is_the_model_whatever_test_says(data, tmp_path):
    options = "--validation.share", 0, "--score.best_on_test", "true", "--train.epochs", 3, "--train.log_every", 1
    said = rsc(*words(data, tmp_path, *options, name="bts-card-tiny"))
    result, history = runs.result(tmp_path), RunFolder(str(tmp_path)).history()
    assert result["model"] == {"chosen_by": "last epoch", "epoch": 3, "step": 30} and list(result["scores"]) == ["test"]
    saved = safetensors.torch.load_file(tmp_path / "model" / "model.safetensors")
    assert all(torch.equal(saved[name], tensor) for name, tensor in runs.last_checkpoint(tmp_path).weights.items())
    tried = [scores["score"] for line in history if "test" in line for scores in line["test"]["alphas"].values()]
    assert len(tried) == 33 and result["best_on_test"]["test"]["score"] == max(tried)
    assert "for comparison with the papers only" in said.out
    cosine = [4e-6 + (4e-3 - 4e-6) * math.cos(math.pi * step / 60) ** 2 for step in range(30)]
    assert [line["lr"] for line in history if "lr" in line] == pytest.approx(cosine)


def test_patients_seen_in_training_are_also_scored_apart(tmp_path):
    source = corpora.icbhi(tmp_path / "source")
    folder = source / "ICBHI_final_database"
    corpora.write_noise(folder / "101_2b1_Al_sc_Meditron.wav")
    shutil.copy(folder / "101_1b1_Al_sc_Meditron.txt", folder / "101_2b1_Al_sc_Meditron.txt")
    with (source / corpora.SPLIT_FILE).open("a") as file:
        file.write("101_2b1_Al_sc_Meditron\ttest\n")
    rsc("prepare", "icbhi", source, tmp_path / "data")
    short = words(tmp_path / "data", tmp_path / "run", "--train.batch_size", 2, "--train.max_steps", 1)
    assert "too few for a validation part" in refused(*short)
    assert "test, unseen patients" in rsc(*short, "--validation.share", 0).out
    test = runs.result(tmp_path / "run")["scores"]["test"]
    assert (test["cycles"], test["unseen_patients"]["cycles"]) == (4, 2)


def test_a_tuned_run_is_scored_on_test_later_without_training_again(data, tmp_path):
    short = words(data, tmp_path, "--train.max_steps", 3)
    rsc(*short, "--score.test", "false")
    assert list(runs.result(tmp_path)["scores"]) == ["validation"]
    assert not (tmp_path / "predictions" / "test.csv").exists()
    assert "Training" not in rsc(*short).err
    assert list(runs.result(tmp_path)["scores"]) == ["validation", "test"]


def test_the_same_run_is_found_done_and_another_is_refused(data, other, tmp_path):
    run, short = tmp_path / "run", ("--train.max_steps", 2)
    first = rsc(*words(data, run, *short))
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    moved = shutil.copytree(data, tmp_path / "moved")
    (moved / "index.parquet").unlink()  # a finished run is known by the manifest alone
    again = rsc(*words(moved, run, *short, "--stream.workers", 0, "--train.checkpoint_every", 1))
    assert "Found the run finished" in again.err and again.out == first.out
    assert "train.lr was 0.004 and is now 0.1" in refused(*words(data, run, *short, "--train.lr", 0.1))
    assert "seed was 0 and is now 1" in refused(*words(data, run, *short, "--seed", 1))
    assert "data was [" in refused(*words(data, run, *short, "--data", other))
    assert "ood was null" in refused(*words(data, run, *short, "--ood", other))
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


def test_a_folder_of_other_files_is_not_written_over(data, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "is no run" in refused(*words(data, tmp_path))
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize("leftover", ["checkpoints", "model"])
def test_another_runs_leftovers_are_not_adopted(data, tmp_path, leftover):
    rsc(*words(data, tmp_path / "old", "--train.max_steps", 2, "--score.test", "false"))
    shutil.copytree(tmp_path / "old" / leftover, tmp_path / "new" / leftover)
    assert f"has a {leftover}/ but is no run" in refused(*words(data, tmp_path / "new", "--train.max_steps", 1))
    assert [path.name for path in (tmp_path / "new").iterdir()] == [leftover]


def test_a_new_init_run_at_the_same_path_is_noticed(data, tmp_path):
    init, short = tmp_path / "init", ("--train.max_steps", 1, "--score.test", "false", "--stream.workers", 0)
    rsc(*words(data, init, *short))
    tuning = words(data, tmp_path / "tuned", *short, "--init", init)
    rsc(*tuning)
    folder, config = RunFolder(str(tmp_path / "tuned")), recipe.load(str(tmp_path / "tuned" / "config.yaml"))
    assert folder.is_done(config)
    (init / "model" / "model.safetensors").touch()
    assert "Found the run finished" in rsc(*tuning).err
    shutil.rmtree(init)
    assert folder.is_done(config) and "Found the run finished" in rsc(*tuning).err
    rsc(*words(data, init, *short, "--seed", 1))
    assert not folder.is_done(config) and "the content of init was" in refused(*tuning)


def test_new_weights_at_the_same_place_are_noticed(data, tmp_path, bucket):
    overrides = RandomWeights(tmp_path, narrow=True).overrides(recipe.load("ce-beats"))
    (file,) = Path(overrides["audio.weights"]).iterdir()
    original = torch.load(file)
    short = "--train.max_steps", 1, "--train.batch_size", 2, "--score.test", "false", "--clip.seconds", 4
    for place in (str(tmp_path / "beats.pt"), f"{bucket}/beats.pt"):
        job = words(data, f"{place}-run", *short, "--audio.weights", place, "--stream.workers", 0, name="ce-beats")
        store.write(place, file)
        rsc(*job)
        assert RunFolder(f"{place}-run").is_done(recipe.load(f"{place}-run/config.yaml"))
        original["model"]["input_norm.bias"] += 1
        torch.save(original, file)
        store.write(place, file)
        assert "the content of audio.weights was" in refused(*job)


def test_a_loss_that_is_not_finite_stops_the_run(data, tmp_path):
    message = refused(*words(data, tmp_path, "--train.lr", 1e30, "--train.checkpoint_every", 5))
    assert "the loss is not finite at step 2" in message and "--train.lr" in message
    assert runs.result(tmp_path) is None and runs.checkpoint_step(tmp_path) == 0
    assert store.read_json(f"{tmp_path}/status.json")["state"] == "failed"


def test_a_truncated_shard_is_named_before_training(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "test-000000.tar").write_bytes(b"x")
    assert "test-000000.tar is truncated" in refused(*words(copy, tmp_path / "run"))
    assert not (tmp_path / "run").exists()
