import io
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile
import webdataset

from shards.dataset import Dataset
from tests.support import corpora
from tests.support.commands import rsc


def inspected(url):
    return json.loads(rsc("inspect", url, "--json").out)


def counts(url):
    return {name: list(split["labels"].values()) for name, split in inspected(url)["splits"].items()}


def test_sprsound_counts(real_data, tmp_path):
    rsc("prepare", "sprsound", real_data / "sprsound", tmp_path)
    assert counts(tmp_path) == {"train": [5159, 961, 506, 30], "test": [1040, 83, 305, 1]}
    assert inspected(tmp_path)["shared_patients"] == {}


def test_kauh_by_its_own_reader_and_from_its_file_names(real_data, tmp_path):
    rsc("prepare", "kauh", real_data / "kauh-part", tmp_path / "kauh")
    meanings = {"N": "normal", "C": "crackle", "Crep": "crackle", "I C": "crackle", "I C B": "crackle", "E W": "wheeze"}
    options = [f"--label={theirs}={ours}" for theirs, ours in meanings.items()]
    options += ["--names", "{filter}P{patient}_{diagnosis},{label},{position},{age},{sex}", "--test-share", 1]
    rsc("prepare", "table", real_data / "kauh-part", tmp_path / "table", *options)
    same = ["recording", "split", "patient", "label", "age", "sex"]
    ours, theirs = (Dataset.open(str(tmp_path / name)).recording_index().select(same) for name in ("table", "kauh"))
    assert ours.sort_by("recording") == theirs.sort_by("recording")
    assert Counter(ours["label"].to_pylist()) == {"normal": 57, "crackle": 60, "wheeze": 51}
    assert len(set(ours["patient"].to_pylist())) == 56


def test_icbhi_part_counts(real_data, tmp_path):
    rsc("prepare", "icbhi", real_data / "icbhi-part", tmp_path)
    assert counts(tmp_path) == {"train": [1024, 293, 169, 79], "test": [639, 102, 140, 39]}


def test_all_icbhi_annotations_in_both_layouts(real_data, tmp_path):
    text, official = real_data / "icbhi-text", tmp_path / "official" / "source"
    official.mkdir(parents=True)
    for path in [*(text / "annotations").iterdir(), *(text / "official").iterdir()]:
        shutil.copyfile(path, official / path.name)
    for path in (text / "annotations").iterdir():
        corpora.write_noise(official / f"{path.stem}.wav", np.loadtxt(path, ndmin=2)[:, 1].max(), rate=500)
    rsc("prepare", "icbhi", official, tmp_path / "data")
    assert counts(tmp_path / "data") == {"train": [2063, 1215, 501, 363], "test": [1579, 649, 385, 143]}
    summary = inspected(tmp_path / "data")
    assert [split["cycles"] for split in summary["splits"].values()] == [4142, 2756]
    assert list(summary["shared_patients"]) == ["156", "218"]

    kaggle = tmp_path / "kaggle" / "source"
    shutil.copytree(text / "kaggle", kaggle, copy_function=shutil.copyfile)
    kaggle.chmod(0o755)
    shutil.copytree(official, kaggle / "audio_and_txt_files", ignore=shutil.ignore_patterns("ICBHI*", "filename*"))
    said = rsc("prepare", "icbhi", kaggle, tmp_path / "data", "--side-file", official / corpora.SPLIT_FILE)
    assert "Found a finished data set" in said.err


@pytest.mark.parametrize("corpus", ["icbhi", "sprsound"])
def test_originals_come_back_sample_for_sample(real_data, tmp_path, corpus):
    originals, source = real_data / "originals" / corpus, tmp_path / "source" / "train2022"
    source.mkdir(parents=True)
    for path in [*originals.iterdir(), *(real_data / "icbhi-text" / "official").glob("ICBHI*")]:
        shutil.copyfile(path, source / path.name)
    rsc("prepare", corpus, source.parent, tmp_path / "data")

    expected = []
    for wav in originals.glob("*.wav"):
        samples, rate = soundfile.read(wav, dtype="int32")
        if corpus == "icbhi":
            times = np.loadtxt(wav.with_suffix(".txt"), ndmin=2)[:, :2].tolist()
        else:
            events = json.loads(wav.with_suffix(".json").read_text())["event_annotation"]
            times = [(int(event["start"]) / 1000, int(event["end"]) / 1000) for event in events]
        expected += [(rate, samples[round(start * rate) : round(end * rate)].tobytes()) for start, end in times]
    found = []
    for sample in webdataset.WebDataset([str(p) for p in (tmp_path / "data").glob("t*.tar")], shardshuffle=False):
        samples, rate = soundfile.read(io.BytesIO(sample["flac"]), dtype="int32")
        found.append((rate, samples.tobytes()))
    assert sorted(found) == sorted(expected)
    assert len(found) == len(Dataset.open(str(tmp_path / "data")).index()) > 10
