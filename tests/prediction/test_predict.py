import csv
import json
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import torch

from rsc_dist import api
from rsc_dist.models import allocator
from shards.cycles import LABELS
from tests.prediction.said import CHANCE, chances, evaluated, predicted
from tests.support import corpora, runs
from tests.support.commands import refused, rsc


@pytest.fixture(scope="module")
def clinic(recordings):
    """The same sounds as a clinic's table, with a device and a location that no model has seen."""
    path = recordings[0].audio.parent / "clinic.csv"
    with path.open("w") as file:
        rows = [
            [
                one.audio.name,
                one.patient,
                cycle.label,
                cycle.start,
                cycle.end,
                one.split,
                f"Scope {int(one.patient) % 2}",
            ]
            for one in recordings
            for cycle in one.cycles
        ]
        header = ["audio", "patient", "label", "start", "end", "split", "device", "location"]
        csv.writer(file).writerows([header, *([*row, "Left apex"] for row in rows)])
    rsc("prepare", "table", path, path.parent / "data")
    return path


@pytest.mark.parametrize("name", ["pcmcl-tiny", "bts-card-tiny"])
def test_predict_evaluate_and_training_give_the_same_scores(trained, data, recordings, tmp_path, name):
    scores, rows = evaluated(tmp_path, trained[name], "--data", data)
    assert scores == runs.result(trained[name])["scores"]["test"]
    assert chances(rows) == pytest.approx(chances(runs.predictions(trained[name], "test")), **CHANCE)

    one = next(recording for recording in recordings if recording.split == "test" and int(recording.patient) % 4)
    expected = [row for row in rows if row["key"].startswith(one.key)]
    (times := tmp_path / "times.txt").write_text("".join(f"{c.start}\t{c.end}\tbreath\n" for c in one.cycles))
    about = {"age": one.age, "sex": one.sex[0].upper(), "location": one.location, "device": one.device}
    found = predicted(trained[name], "--audio", one.audio, "--cycles", times, *(f"--{k}={v}" for k, v in about.items()))
    assert chances(found) == pytest.approx(chances(expected), **CHANCE)
    assert [row["predicted"] for row in found] == [row["predicted"] for row in expected]

    samples, rate = soundfile.read(one.audio, dtype="int16")
    stereo = np.stack([samples[: round(one.cycles[0].end * rate)]] * 2, axis=1)
    said = api.load_model(trained[name]).predict(stereo, rate, **about)
    assert list(said.probabilities.values()) == pytest.approx(chances(expected)[0], **CHANCE)


def test_an_ensemble_on_devices_that_it_never_saw(trained, clinic, tmp_path):
    data = "--data", clinic.parent / "data"
    alone = [chances(evaluated(tmp_path, run, *data)[1]) for run in trained.values()]
    scores, rows = evaluated(tmp_path, *trained.values(), *data)
    assert chances(rows) == pytest.approx(np.mean(alone, axis=0), **CHANCE)
    assert list(scores["subgroups"]["device"]) == ["Scope 0", "Scope 1"] and "unseen_patients" not in scores
    assert scores["two_class"]["score"] >= scores["score"] > 75

    listed = [row for row in predicted(*trained.values(), "--cycles", clinic) if rows[0]["key"][:-4] in row["file"]]
    assert chances(listed) == pytest.approx(chances(rows[:5]), **CHANCE)
    assert "left apex" in rsc("evaluate", trained["pcmcl-tiny"], *data).out
    assert "one of: test, train" in refused("evaluate", trained["pcmcl-tiny"], *data, "--split", "dev")


def test_the_training_split_cannot_be_scored(trained, data):
    assert "nothing to score it on" in refused("evaluate", trained["pcmcl-tiny"], "--data", data, "--split", "train")


def test_a_timeline_of_a_folder_with_silent_short_and_unreadable_files(trained, recordings, tmp_path):
    samples, rate = soundfile.read(recordings[0].audio)
    (folder := tmp_path / "audio").mkdir()
    soundfile.write(folder / "a-then-silence.wav", np.concatenate([samples[: 4 * rate], np.full(4 * rate, 0.01)]), rate)
    soundfile.write(folder / "b-short.wav", samples[: rate // 4], rate)
    soundfile.write(folder / "c-empty.wav", samples[:0], rate)
    words = trained["pcmcl-tiny"], "--audio", folder, "--window", 2
    found = predicted(*words, "--plot", tmp_path / "plots")
    assert [(row["start"], row["end"]) for row in found] == [*((n, n + 2) for n in range(7)), (0, 0.25), (0, 0)]
    assert [row["predicted"] for row in found[4:]] == ["silent"] * 3 + ["too short"] * 2
    assert found[0]["predicted"] in LABELS and found[-1]["normal"] is None
    assert [path.read_bytes()[1:4] for path in (tmp_path / "plots").iterdir()] == [b"PNG"] * 3

    (folder / "0-broken.wav").write_text("not audio")
    said = rsc("predict", *words, "--csv", status=2)
    assert "0-broken.wav: unreadable audio" in said.err and len(said.out.splitlines()) == 1 + len(found)
    assert "stethoscope" in refused("predict", *words, "--device", "cuda")
    assert "no model in" in refused("predict", tmp_path, "--audio", folder)


def test_arrays_that_cannot_be_labelled(trained):
    model = api.load_model(trained["pcmcl-tiny"])
    assert model.predict(np.zeros(4000), 4000) == api.Prediction("silent", None)
    assert model.predict(np.arange(40.0), 4000).label == "too short"
    for samples in (np.ones((2, 4000)), np.full(4000, np.nan)):
        with pytest.raises(api.UserError):
            model.predict(samples, 4000)
    with pytest.raises(api.UserError, match="does not lie in the 1 s"):
        model.predict(np.sin(np.arange(4000)), 4000, cycles=[(0.5, 1.5)])


def test_a_short_array_gets_the_same_answer_as_its_file(trained, recordings, tmp_path):
    model = api.load_model(trained["pcmcl-tiny"])
    samples, sample_rate = soundfile.read(recordings[0].audio)
    samples = samples[: round(0.3 * sample_rate)]
    soundfile.write(tmp_path / "short.wav", samples, sample_rate)
    assert model.predict(samples, sample_rate).label == model.predict(tmp_path / "short.wav").label == "too short"
    assert model.predict(samples, sample_rate, cycles=[(0, 0.3)]).cycles[0].prediction.label in LABELS


def test_only_the_commands_change_the_allocator(trained, recordings, monkeypatch):
    monkeypatch.setattr(allocator, "_GLIBC", glibc := Mock())
    api.load_model(trained["pcmcl-tiny"]).predict(recordings[0].audio)
    assert not glibc.mallopt.called
    rsc("predict", trained["pcmcl-tiny"], "--audio", recordings[0].audio)
    assert glibc.mallopt.called


def test_fine_tuning_on_two_data_sets_keeps_their_patients_apart(trained, data, clinic, tmp_path):
    both = "--recipe", "bts-card-tiny", "--data", data, "--data", clinic.parent / "data"
    examples = [
        json.loads(line) for line in rsc("preview", *both, "--pairs.share", 1, "--steps", 9, "--json").out.splitlines()
    ]
    assert all(e["same_patient"] == (e["patients"][0] == e["patients"][1]) for e in examples if len(e["keys"]) == 2)
    patients = {patient for example in examples for patient in example["patients"]}
    assert any(f"2/{patient}" in patients for patient in patients)
    assert any("at the left apex with a Scope 1 stethoscope" in example["prompt"] for example in examples)

    short = "train", *both, "--out", tmp_path, "--train.max_steps", 1, "--train.lr", 1e-6
    rsc(*short, "--init", trained["bts-card-tiny"])
    before, after = (api.load_model(run).models[0] for run in (trained["bts-card-tiny"], tmp_path))
    assert torch.allclose(before.net.method.head.weight, after.net.method.head.weight, atol=1e-5)
    assert after.values["device"] == ["Scope 0", "Scope 1", "Synthetic A", "Synthetic B"]
    test = runs.result(tmp_path)["scores"]["test"]
    assert test["cycles"] == 210 and test["score"] > 70
    assert "the content of init" in refused(*short)
    assert "has audio.mel.bins 32" in refused(
        *short, "--out", tmp_path / "b", "--init", tmp_path, "--audio.mel.bins", 16
    )


def test_a_long_row_is_never_silently_cut_under_its_label(trained, tmp_path):
    for name in "ab":
        corpora.write_noise(tmp_path / f"{name}.wav", 20)
    (tmp_path / "t.csv").write_text("audio,patient,label,split\na.wav,1,wheeze,train\nb.wav,2,wheeze,test\n")
    rsc("prepare", "table", tmp_path / "t.csv", data := tmp_path / "data")
    words = "train", "--recipe", "pcmcl-tiny", "--data", data, "--out", tmp_path / "run", "--validation.share", 0
    assert "a_000 with 20.0 s" in refused(*words)
    assert "has nothing that is labelled" in refused(
        "evaluate", trained["pcmcl-tiny"], "--data", data, "--per", "cycle"
    )
    assert evaluated(tmp_path, trained["pcmcl-tiny"], "--data", data)[0]["recordings"] == 1
    assert (
        "2 of 2 cycles are cropped"
        in rsc(*words, "--clip.cut_long=true", "--train.batch_size=2", "--train.epochs=1").err
    )


def test_a_plot_folder_that_is_a_file_is_refused_before_any_work():
    assert "--plot takes a folder" in refused("predict", "no-run", "--audio", "no.wav", "--plot", __file__)


def test_the_python_loader_and_training(data, tmp_path):
    loader = api.open_loader("pcmcl-tiny", data)
    first, second = (torch.cat([batch.target for batch in loader]) for _ in range(2))
    assert isinstance(loader, torch.utils.data.DataLoader) and first.shape == (24 * len(loader), 3)
    assert not torch.equal(first, second)
    test = list(api.open_loader("bts-card-tiny", data, "test"))
    assert sum(len(batch.audio) for batch in test) == 105 and test[0].prompts["text"][0].startswith("Lung sounds")
    assert api.train("bts-card-tiny", data, tmp_path, {"train.max_steps": 1}) == runs.result(tmp_path)
