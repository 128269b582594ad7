"""A run keeps the data version and the validation split with which it started."""

import json
import shutil

import pytest

from rsc_dist.runs.folder import DATA_RECORD, RunFolder
from rsc_dist.stream import indexes
from rsc_dist.sweeps import grid
from shards import store
from shards.dataset import MANIFEST, Dataset
from tests.scoring.clinic import evaluate, patients, prepare, train, visits
from tests.support import runs
from tests.support.commands import refused, rsc

STOP = "--objectives.stop.class=tests.support.objectives.Signals", "--objectives.stop.step=2"
STOP += ("--objectives.stop.names=['SIGTERM']",)
TWO_SITES = visits(range(20), "a", site="north") + visits(range(20), "b", site="south")


def train_until_stopped(run, data, *options):
    train(run, data, *STOP, *options, steps=3, status=143)


def resume_training(run, data, *options, status=0):
    return train(run, data, *STOP, *options, steps=3, status=status).err


def remove_data_record(run, is_first_release=False):
    """Leave the run's directory as an earlier release wrote it."""
    (run / DATA_RECORD).unlink()
    if is_first_release:
        stored = store.read_json(f"{run}/run.json")
        del stored["identity"]["validation.folds"]
        store.write_json(f"{run}/run.json", stored)
        (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("  folds: null\n", ""))


@pytest.fixture
def use_identity_rule(monkeypatch):
    """Make records with equal keys one patient, until `monkeypatch.undo()`."""

    def set_rule(get_key):
        def link_patients(records):
            numbers = {}
            return [numbers.setdefault(get_key(record), len(numbers)) for record in records]

        monkeypatch.setattr(indexes, "link_patients", link_patients)

    return set_rule


@pytest.mark.parametrize("has_data_record", [True, False])
def test_a_run_resumes_and_calibrates_on_its_own_version_after_additions(tmp_path, has_data_record):
    data = prepare(tmp_path / "data", visits(range(15)))
    prepare(data, visits(range(15, 20)), "--add")
    ood = prepare(tmp_path / "ood", visits(range(50, 52)), "--test-share", 1)
    run = tmp_path / "run"
    train_until_stopped(run, data, "--ood", ood)
    expected = shutil.copytree(run, tmp_path / "expected")
    resume_training(expected, data, "--ood", ood)
    expected_output = rsc("calibrate", expected, "--sensitivity", 90, "--stream.workers", 0).out
    if not has_data_record:
        remove_data_record(run)

    prepare(data, visits(range(40), take="b"), "--add")
    prepare(data, visits(range(40, 45)), "--add")
    prepare(ood, visits(range(52, 54)), "--add", "--test-share", 1)
    messages = resume_training(run, data, "--ood", ood)
    assert "Resuming after step 2" in messages and "this run reads the version from before" in messages
    assert runs.final_state(run) == runs.final_state(expected)
    assert runs.result(run)["scores"] == runs.result(expected)["scores"]
    assert rsc("calibrate", run, "--sensitivity", 90, "--stream.workers", 0).out == expected_output
    assert "differs" not in rsc("mistakes", run, tmp_path / "mistakes.html", "--count", 1).err
    assert "Found the run finished" in resume_training(run, data, "--ood", ood)


def test_an_addition_without_cycles_is_a_version_too(tmp_path):
    data = prepare(tmp_path / "data", visits(range(3)))
    versions = [Dataset.open(str(data))]
    for name in ("muted-1", "muted-2"):
        prepare(data, [{"audio": f"{name}.wav", "patient": name, "label": "poor quality"}], "--add")
        versions.append(Dataset.open(str(data)))
    restored = [versions[-1].find_version(dataset.version) for dataset in versions]
    assert [len(dataset.recording_index()) for dataset in restored] == [3, 4, 5]
    assert [dataset.recording_files for dataset in restored] == [dataset.recording_files for dataset in versions]
    assert versions[0].find_version(versions[1].version) is None


@pytest.mark.parametrize("has_history", [True, False])
def test_a_model_without_a_record_is_not_scored_on_its_training_data_after_an_addition(tmp_path, has_history):
    data = prepare(tmp_path / "data", visits(range(15)))
    trained_patients = patients(data, "train")
    train(run := tmp_path / "run", data)
    remove_data_record(run, is_first_release=True)
    (run / "model" / "seen-audio.npy").unlink()
    prepare(data, visits(range(15, 20)), "--add")
    if not has_history:
        manifest = store.read_json(f"{data}/{MANIFEST}")
        del manifest["history"]
        store.write_json(f"{data}/{MANIFEST}", manifest)
    everyone = prepare(tmp_path / "all", visits(range(20)), "--test-share", 1)
    evaluate(run, everyone, "--predictions", tmp_path / "scored.csv")
    scored_patients = {line.split(",")[1] for line in (tmp_path / "scored.csv").read_text().splitlines()[1:]}
    assert scored_patients == patients(everyone, "test") - (
        trained_patients if has_history else patients(data, "train")
    )


def test_a_sweeps_later_runs_read_the_version_of_its_first(tmp_path):
    data = prepare(tmp_path / "data", visits(range(15)))
    first_digest = Dataset.open(str(data)).digest
    overrides = {"train.max_steps": 1, "train.batch_size": 4, "stream.workers": 0, "clip.seconds": 1}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"recipe": "pcmcl-tiny", "seeds": [0, 1], "overrides": overrides}))
    sweep = grid.read(str(tmp_path / "sweep.yaml"), str(tmp_path / "sweep"), {"data": [str(data)]})
    (tmp_path / "plan.json").write_text(sweep.to_json())
    rsc("sweep", "work", tmp_path / "plan.json", "--index", 0)
    prepare(data, visits(range(15, 20)), "--add")
    rsc("sweep", "work", tmp_path / "plan.json", "--index", 1)
    assert [runs.result(config.out)["data"][0]["digest"] for config in sweep.runs.values()] == [first_digest] * 2
    assert (
        "2 of 2 runs are done" in rsc("sweep", "run", tmp_path / "sweep.yaml", "--data", data, "--out", sweep.out).err
    )


@pytest.mark.parametrize("has_data_record", [True, False])
def test_a_checkpoint_does_not_resume_on_another_split(tmp_path, monkeypatch, use_identity_rule, has_data_record):
    data = prepare(tmp_path / "data", TWO_SITES)
    run = tmp_path / "run"
    use_identity_rule(lambda record: record.qualified_id)
    train_until_stopped(run, data)
    finished = shutil.copytree(run, tmp_path / "finished")
    resume_training(finished, data)
    monkeypatch.undo()
    if not has_data_record:
        remove_data_record(run)
        remove_data_record(finished)
        assert "validation scores may include training patients" in resume_training(finished, data)
    assert "trained with another validation split" in resume_training(run, data, status=2)
    assert RunFolder(str(run)).attempts() == 1
    assert "another validation split" in refused("calibrate", finished, "--sensitivity", 90)

    shutil.rmtree(run / "checkpoints")
    train_until_stopped(run, data)
    assert "Resuming after step 2" in resume_training(run, data)


def test_an_earlier_checkpoint_resumes_if_its_split_is_the_same(tmp_path, monkeypatch, use_identity_rule):
    data = prepare(tmp_path / "data", TWO_SITES)
    use_identity_rule(lambda record: record.qualified_id)
    train_until_stopped(tmp_path / "no-validation", data, "--validation.share", 0)
    monkeypatch.undo()
    remove_data_record(tmp_path / "no-validation")
    assert "Resuming after step 2" in resume_training(tmp_path / "no-validation", data, "--validation.share", 0)

    train_until_stopped(tmp_path / "first-release", data)  # which ignored sites
    remove_data_record(tmp_path / "first-release", is_first_release=True)
    assert "Resuming after step 2" in resume_training(tmp_path / "first-release", data)


def test_a_first_release_checkpoint_on_tables_that_share_ids_does_not_resume(tmp_path, monkeypatch, use_identity_rule):
    first, second = (prepare(tmp_path / take, visits(range(20), take)) for take in "ab")
    use_identity_rule(lambda record: (record.source, record.patient_id))
    train_until_stopped(run := tmp_path / "run", first, "--data", second)
    monkeypatch.undo()
    remove_data_record(run, is_first_release=True)
    assert "another validation split" in resume_training(run, first, "--data", second, status=2)
