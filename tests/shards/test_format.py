import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from shards import audio
from shards.cycles import Cycle, Recording
from shards.dataset import Dataset
from shards.errors import Problems
from shards.prepare import prepare
from tests.support import corpora
from tests.support.commands import refused, rsc

STOCK_READER = """
import glob, io, json, sys, soundfile, webdataset
for sample in webdataset.WebDataset(sorted(glob.glob(sys.argv[1] + "/t*.tar")), shardshuffle=False):
    about = json.loads(sample["json"])
    print(sample["__key__"], about["label"], len(soundfile.read(io.BytesIO(sample["flac"]))[0]))
assert not {"shards", "rsc_dist"} & set(sys.modules)
"""


def test_stock_webdataset_reads_the_shards(data):
    read = subprocess.run([sys.executable, "-c", STOCK_READER, data], capture_output=True, text=True, check=True)
    index = Dataset.open(data).index().to_pylist()
    assert sorted(read.stdout.splitlines()) == sorted(f"{r['key']} {r['label']} {r['frames']}" for r in index)
    assert len(index) == 345


def test_preparing_and_inspecting_need_no_torch(tmp_path):
    script = (
        "import sys; from rsc_dist.cli import main; url = sys.argv[1];"
        "sys.exit(main(['prepare', 'synthetic', url, '--cycles', '9']) or main(['inspect', url]) "
        "or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True).returncode == 0


def test_a_patient_stays_in_one_shard_of_one_split(data):
    index = Dataset.open(data).index().to_pylist()
    assert len({row["shard"] for row in index}) > 5
    assert len({(row["patient"], row["shard"]) for row in index}) == len({row["patient"] for row in index})
    assert all(row["shard"].startswith(row["split"]) for row in index)


@pytest.mark.parametrize(
    ("subtype", "rate", "channels", "extension"),
    [
        ("PCM_U8", 4000, 1, "flac"),
        ("PCM_16", 10_000, 2, "flac"),
        ("PCM_24", 44_100, 1, "flac"),
        ("ULAW", 8000, 1, "flac"),
        ("PCM_16", 88_201, 1, "wav"),
        ("PCM_16", 4000, 9, "wav"),
        ("PCM_32", 4000, 1, "wav"),
        ("FLOAT", 4000, 1, "wav"),
        ("DOUBLE", 4000, 2, "wav"),
    ],
)
def test_every_sample_format_is_kept_exactly(tmp_path, subtype, rate, channels, extension):
    corpora.write_noise(path := tmp_path / "a.wav", 1, rate, subtype, channels)
    with audio.open_audio(path) as file:
        cut = audio.cut(file, 0.25, 0.7)
    (stored := tmp_path / f"cut.{cut.extension}").write_bytes(cut.data)
    assert (cut.extension, soundfile.info(stored).samplerate) == (extension, rate)
    assert np.array_equal(soundfile.read(stored)[0], soundfile.read(path)[0][round(0.25 * rate) : round(0.7 * rate)])


def test_the_index_points_at_each_cycle_whatever_its_name(tmp_path):
    corpora.write_noise(path := tmp_path / "a.wav")
    cycles = [Cycle(start=start, end=start + 1, label="both", where="") for start in (1.5, 0.0)]
    recording = Recording(name="é.8.4 " * 40, audio=path, where="", split="train", cycles=cycles, patient=None)
    dataset = prepare("test", [recording], Problems(), str(tmp_path / "data"))
    for row, start in zip(dataset.index().to_pylist(), (0, 6000), strict=True):
        stored = dataset.files[row["shard"]].read()[row["offset"] :][: row["size"]]
        assert "." not in row["key"]
        assert np.array_equal(audio.decode(stored).samples, soundfile.read(path, 4000, start, dtype="float32")[0])


def test_verify_names_every_damaged_file(data, tmp_path):
    assert "match the manifest" in rsc("verify", data).out
    copy = Path(shutil.copytree(data, tmp_path / "copy"))
    flipped, short, gone = sorted(copy.glob("*.tar"))[:3]
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"x")
    short.write_bytes(short.read_bytes()[:10240])
    gone.unlink()
    message = refused("verify", copy)
    for path, fault in ((flipped, "corrupt"), (short, "truncated"), (gone, "missing")):
        assert f"{path.name} is {fault}" in message


def test_only_a_manifest_of_a_known_format_makes_a_data_set(data, tmp_path):
    assert "rsc prepare" in refused("inspect", tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps(Dataset.open(data).manifest | {"format": 2}))
    assert "Upgrade" in refused("inspect", tmp_path)


def test_inspect_shows_every_kind_of_count(tmp_path):
    rsc("prepare", "icbhi", corpora.icbhi(tmp_path / "source"), tmp_path / "data")
    lines = [line.split() for line in rsc("inspect", tmp_path / "data").out.splitlines()]
    assert ["train", "4", "2", "2", "1", "0", "1", "0.00", "2"] in lines
    assert ["Litt3200", "0", "2"] in lines
    assert ["trachea", "2", "0"] in lines
    summary = json.loads(rsc("inspect", tmp_path / "data", "--json").out)
    assert summary["splits"]["train"]["cycles_by_patient"] == {"101": 2, "102": 2}
