import io
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from shards.cycles import POOR_QUALITY, Cycle
from shards.dataset import RECORDING_INDEX, Dataset
from shards.errors import UserError
from tests.shards.made import RATE, noise, prepared, recording, stored_audio
from tests.support.commands import refused, rsc

RELEASED_DIGEST = "38041be921f7eed472a532ab3f9c749a70cfb3c01dcba620de67e082030eed23"
"""What version 0.1.0, which stored only cycles, gave for the `source` below."""


@pytest.fixture
def source(tmp_path):
    return [
        recording(tmp_path, "a1", noise(1), ("crackle", "normal", "wheeze")),
        recording(tmp_path, "b1", noise(2), label="wheeze", source_label="cas"),
        recording(tmp_path, "c1", noise(3), (), split="test", label=POOR_QUALITY),
        recording(tmp_path, "d1", noise(4), split="test", timed=False),
    ]


def by_name(dataset):
    return {row["recording"]: row for row in dataset.recording_index().to_pylist()}


def test_each_recording_is_stored_whole_with_its_label_and_events(source, tmp_path):
    dataset = prepared(tmp_path / "data", source)
    rows = by_name(dataset)
    assert {name: row["label"] for name, row in rows.items()} == {
        "a1": "both",
        "b1": "wheeze",
        "c1": POOR_QUALITY,
        "d1": "normal",
    }
    assert rows["a1"]["events"][2] == {"start": 1.0, "end": 1.5, "label": "wheeze"}
    assert rows["c1"]["events"] == rows["d1"]["events"] == []
    assert dict(rows["b1"]["extra"]) == {"type": "cas"}
    for seed, row in enumerate((rows[name] for name in sorted(rows)), 1):
        assert (row["start"], row["end"]) == (0, 2) and row["shard"].startswith(f"recordings-{row['split']}-")
        samples, rate = soundfile.read(io.BytesIO(stored_audio(dataset.recording_files, row)), dtype="int16")
        assert rate == RATE and np.array_equal(samples, noise(seed))


def test_the_cycles_keep_the_digest_that_stored_runs_name(source, tmp_path):
    source[0].cycles[0] = replace(source[0].cycles[0], source_label="crep")
    dataset = prepared(tmp_path / "data", source)
    assert dataset.digest == RELEASED_DIGEST
    assert [row["key"] for row in dataset.index().to_pylist() if row["extra"] == [("type", "crep")]] == ["a1_000"]


def test_preparing_again_adds_the_recordings_to_an_older_data_set(source, tmp_path):
    whole = prepared(data := tmp_path / "data", source)
    for name in whole.recording_files:
        (data / name).unlink()
    (data / "manifest.json").write_text(json.dumps({k: v for k, v in whole.manifest.items() if k != "recordings"}))
    older = Dataset.open(str(data))
    assert not older.has_recordings and older.recordings_digest is None
    assert json.loads(rsc("inspect", data, "--json").out)["splits"]["train"]["recordings"] == 0
    with pytest.raises(UserError, match="`rsc prepare` again"):
        older.recording_index()
    with pytest.raises(UserError, match="another source"):
        prepared(data, source[1:])
    times = {name: (data / name).stat().st_mtime_ns for name in older.files}
    assert prepared(data, source).manifest == whole.manifest
    assert times == {name: (data / name).stat().st_mtime_ns for name in older.files}


def test_a_change_to_a_recording_with_no_cycles_is_another_source(source, tmp_path):
    prepared(tmp_path / "data", source)
    source[2] = replace(source[2], label="normal")
    with pytest.raises(UserError, match="another source"):
        prepared(tmp_path / "data", source)


def test_data_sets_with_no_cycles_differ_by_their_recordings(tmp_path):
    one, other = (prepared(tmp_path / str(n), [recording(tmp_path, "a", noise(n), (), label="both")]) for n in (1, 2))
    assert len(one.index()) == 0
    assert one.digest != other.digest and one.recordings_digest != other.recordings_digest
    assert ["train", "1", "1", "0", "0", "0", "1", "0.00"] in map(str.split, rsc("inspect", one.url).out.splitlines())
    assert "all 1 samples match" in rsc("verify", one.url).out


def test_the_audio_digest_depends_only_on_the_samples_and_the_rate(tmp_path):
    recordings = [recording(tmp_path, name, noise(1), suffix=f".{name}") for name in ("wav", "flac", "aiff")]
    recordings += [recording(tmp_path, name, noise(1)) for name in ("deep", "faster", "changed")]
    soundfile.write(tmp_path / "deep.wav", noise(1) / 2**15, RATE, "FLOAT")
    soundfile.write(tmp_path / "faster.wav", noise(1), 2 * RATE)
    soundfile.write(tmp_path / "changed.wav", np.append(noise(1)[:-1], np.int16(1)), RATE)
    digests = {name: row["audio_digest"] for name, row in by_name(prepared(tmp_path / "data", recordings)).items()}
    assert len({digests[name] for name in ("wav", "flac", "aiff", "deep")}) == 1
    assert len(set(digests.values())) == 3


def test_an_hour_with_no_times_is_a_recording_and_no_cycle_in_bounded_memory(tmp_path, capsys):
    whole = [Cycle(start=0, end=3600, label="crackle", where="")]
    long = recording(tmp_path, "a", np.tile(noise(1), 1800), cycles=whole, timed=False)
    tracemalloc.start()
    dataset = prepared(tmp_path / "data", [long])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < long.audio.stat().st_size / 2
    assert len(dataset.index()) == 0 and "give no cycle: 1" in capsys.readouterr().err
    assert [(row["label"], row["frames"]) for row in by_name(dataset).values()] == [("crackle", 3600 * RATE)]


def test_inspect_counts_recordings(source, tmp_path):
    splits = json.loads(rsc("inspect", prepared(tmp_path / "data", source).url, "--json").out)["splits"]
    assert (splits["test"]["recordings"], splits["test"]["cycles"], splits["test"]["patients"]) == (2, 1, 2)
    assert splits["test"]["recording_labels"] == {"normal": 1, "crackle": 0, "wheeze": 0, "both": 0, POOR_QUALITY: 1}


@pytest.mark.parametrize("name", ["recordings-test-000000.tar", RECORDING_INDEX])
def test_a_lost_file_of_recordings_is_noticed(source, tmp_path, name):
    dataset = prepared(tmp_path / "data", source)
    (tmp_path / "data" / name).unlink()
    with pytest.raises(UserError, match=f"{name} is missing"):
        dataset.check_sizes()
    assert f"{name} is missing" in refused("verify", dataset.url)


def test_recordings_of_a_later_format_are_refused(source, tmp_path):
    manifest = prepared(tmp_path / "data", source).manifest
    manifest["recordings"]["format"] = 2
    (tmp_path / "data" / "manifest.json").write_text(json.dumps(manifest))
    assert "Upgrade" in refused("inspect", tmp_path / "data")


def test_the_same_audio_in_two_splits_is_refused_only_in_a_table(tmp_path):
    twins = [recording(tmp_path, "a", noise(1)), recording(tmp_path, "b", noise(1), suffix=".flac", split="test")]
    with pytest.raises(UserError, match=r"b.flac: is in test, and has the same audio as a.wav in train"):
        prepared(tmp_path / "data", twins)
    assert len(prepared(tmp_path / "data", twins, "icbhi").index()) == 2


def test_silence_is_refused_in_a_table_and_named_in_a_public_corpus(tmp_path, capsys):
    flat = np.full(2 * RATE, 1000, np.int16)
    quiet = [
        recording(tmp_path, "a", flat),
        recording(tmp_path, "b", np.concatenate([noise(1, 0.5), flat]), ("normal", "wheeze")),
    ]
    with pytest.raises(UserError, match=r"(?s)2 problems.*a.wav.*silent.*b:1"):
        prepared(tmp_path / "data", quiet)
    prepared(tmp_path / "data", quiet, "sprsound")
    assert "silent, and are kept: 2" in capsys.readouterr().err
    poor = [recording(tmp_path, split, flat, (), split=split, label=POOR_QUALITY) for split in ("train", "test")]
    assert len(prepared(tmp_path / "poor", poor).recording_index()) == 2
