"""The page of mistakes, on noise. Predictions are planted, so that the right page is known."""

import base64
import csv
import html
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rsc_dist.reports.spectrogram import RANGE_DB, spectrogram
from rsc_dist.reports.tables import to_csv
from tests.support import runs
from tests.support.commands import refused, rsc

STORED = Path(__file__).parents[1] / "stored" / "format-1"
RATE = 8000
SHORT = "--train.max_steps", 1, "--train.batch_size", 2, "--validation.share", 0, "--stream.workers", 0
PATIENTS = [f"={number}<script>" for number in range(6)]
"""Each has one recording of 40 s. The odd ones wheeze near its end, and the last four are in the test split."""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A data set, and a run of whole recordings on it. One class has the name of a column of the predictions."""
    home, rows = tmp_path_factory.mktemp("mistakes"), []
    for number, patient in enumerate(PATIENTS):
        soundfile.write(home / f"-{number}.wav", np.random.default_rng(number).uniform(-0.1, 0.1, 40 * RATE), RATE)
        for start in (0, 2, 4, 36):
            ill = number % 2 and start == 36
            about = "wheeze" if ill else "normal", "patient" if ill else "healthy", "train" if number < 2 else "test"
            rows.append([f"-{number}.wav", patient, start, start + 1.5, *about])
    with (home / "list.csv").open("w") as file:
        csv.writer(file).writerows([["audio", "patient", "start", "end", "label", "group", "split"], *rows])
    rsc("prepare", "table", home / "list.csv", home / "data")
    rsc("train", "--recipe", "best-tiny", "--data", home / "data", "--out", home / "run", *SHORT)
    rsc("train", "--recipe", "bts-card-tiny", "--task", "group", "--data", home / "data", "--out", home / "own", *SHORT)
    return home


@pytest.fixture
def run(home, tmp_path):
    return shutil.copytree(home / "run", tmp_path / "run")


def plant(run, name, wrong):
    """Make every prediction right, but for those with a (class, probability) in `wrong`, by key."""
    lines = runs.predictions(run, name)
    for line in lines:
        line["predicted"], chance = wrong.get(line["key"].lstrip("'"), (line["label"], 1.0))
        line |= dict.fromkeys(("normal", "crackle", "wheeze", "both"), 0.0)
        line |= {line["label"]: 1 - chance} | ({line["predicted"]: chance} if chance else {})
    (run / "predictions" / f"{name}.csv").write_text(to_csv(list(lines[0]), [line.values() for line in lines]))


def page(run, *options):
    file = run.parent / "mistakes.html"
    assert rsc("mistakes", run, file, "--set", "test", *options).out == f"{file}\n"
    return file.read_text()


def section(text, title):
    return text.partition(f"<h2>{title}</h2>")[2].partition("<h2>")[0]


def places(text):
    return re.findall(r"Recording (\S+), (\S+) to", text)


def sounds(text):
    return [
        soundfile.read(io.BytesIO(base64.b64decode(one)))[0] for one in re.findall(r'audio/wav;base64,(.+?)"', text)
    ]


def is_scaled_copy(played, file, start, end):
    source = soundfile.read(file)[0][round(start * RATE) : round(end * RATE)]
    return np.allclose(played, source * 0.9 / np.abs(source).max(), atol=1e-4)


def test_predictions_name_each_rows_recording_and_times(home):
    def listed(name):
        return {(row["recording"], row["start"], row["end"]) for row in runs.predictions(home / "run", name)}

    names = [f"'-{number}" for number in range(2, 6)]
    assert listed("test") == {(name, f"{at}.0", f"{at + 1.5}") for name in names for at in (0, 2, 4, 36)}
    assert listed("test-recordings") == {(name, "0.0", "40.0") for name in names}


def test_the_most_confident_errors_play_their_own_audio(home, run):
    wrong = {"-2_000": 0.6, "-2_001": 0.9, "-2_002": 0.7, "-4_003": 0.8, "-4_000": 0.75}
    plant(run, "test", {key: ("crackle", chance) for key, chance in wrong.items()} | {"-3_003": ("silent", 0)})
    plant(run, "test-recordings", {"-5": ("normal", 0.9)})
    before, text = sorted(run.rglob("*")), page(run, "--count", 3)
    assert sorted(run.rglob("*")) == before and "<audio" not in (run / "report.html").read_text()
    assert "<script>" not in text and not re.search(r"(src|href)=\"(?!data:)", text)

    errors = section(text, "Cycles: the most confident errors")
    assert "6 of 16 cycles are wrong" in errors
    assert places(errors) == [("-2", "2.00"), ("-4", "36.00"), ("-3", "36.00")]
    assert "Labelled normal, called crackle" in errors and "crackle 0.90, normal 0.10" in errors
    first, second, _ = sounds(errors)
    assert is_scaled_copy(first, home / "-2.wav", 2, 3.5) and is_scaled_copy(second, home / "-4.wav", 36, 37.5)

    patients = section(text, "Cycles: the patients with the most errors")
    assert "2 of 4 patients account for 5 of the 6 errors, and for 8 of the 16 cycles" in patients
    assert f"Patient {PATIENTS[2]}" in html.unescape(patients) and places(patients) == [("-2", "4.00"), ("-4", "0.00")]

    recordings = section(text, "Recordings: the most confident errors")
    assert "Only 10.0 to 40.0 s of its 40.0 s" in recordings
    assert is_scaled_copy(*sounds(recordings), home / "-5.wav", 10, 40)
    assert re.findall(r'left: (\S+)%; width: (\S+)%" title="(\w+)"', recordings) == [("86.67", "5.00", "wheeze")]


def test_the_end_of_a_tone_is_not_drawn_as_a_crackle():
    soundfile.write(wav := io.BytesIO(), np.sin(np.arange(2001) * 2 * np.pi * 250 / RATE), RATE, "FLOAT", format="WAV")
    decibels, _, top_hz = spectrogram(soundfile.SoundFile(io.BytesIO(wav.getvalue())))
    assert set(decibels.argmax(axis=0) * top_hz / (len(decibels) - 1)) == {250}
    assert decibels[len(decibels) // 2 :].max() < decibels.max() - RANGE_DB


def test_a_run_without_errors(run):
    plant(run, "test", {})
    plant(run, "test-recordings", {})
    assert "0 of 16 cycles are wrong" in (text := page(run)) and "<audio" not in text


def test_a_class_may_have_the_name_of_a_column(home):
    lines = runs.predictions(home / "own", "test")
    assert {line["patient"] for line in lines} == {f"'{patient}" for patient in PATIENTS[2:]}
    assert all(float(line["healthy"]) + float(line["patient probability"]) == pytest.approx(1) for line in lines)
    assert f"{sum(line['label'] != line['predicted'] for line in lines)} of 16 cycles" in page(home / "own")


def test_data_sets_that_share_keys_and_lie_in_a_store(tmp_path, bucket):
    for number, site in enumerate(("north", "south", "far")):
        rng, lines = np.random.default_rng(number), ["audio,patient,label,split"]
        for name, label, split in (("a", "wheeze", "test"), ("b", "wheeze", "train"), ("c", "normal", "train")):
            (tmp_path / site).mkdir(exist_ok=True)
            soundfile.write(tmp_path / site / f"{name}.wav", rng.uniform(-0.1, 0.1, RATE), RATE)
            lines.append(f"{name}.wav,{name},{label},{split}")
        (tmp_path / site / "list.csv").write_text("\n".join(lines))
        rsc("prepare", "table", tmp_path / site, f"{bucket}/{site}", "--site", site)
    data = "--data", f"{bucket}/north", "--data", f"{bucket}/south", "--ood", f"{bucket}/far"
    rsc("train", "--recipe", "bts-card-tiny", *data, "--out", run := tmp_path / "run", *SHORT)
    for name, sites in (("test", ["north", "south"]), ("ood", ["far"])):
        plant(run, name, {"a_000": ("normal", 0.9)})
        played = sounds(section(page(run, "--set", name), "Cycles: the most confident errors"))
        assert all(
            is_scaled_copy(one, tmp_path / site / "a.wav", 0, 1) for one, site in zip(played, sites, strict=True)
        )


def test_the_default_is_validation(trained, tmp_path):
    rsc("mistakes", trained["pcmcl-tiny"], tmp_path / "m.html", "--count", 1)
    lines = runs.predictions(trained["pcmcl-tiny"], "validation")
    wrong = sum(line["label"] != line["predicted"] for line in lines)
    assert f"{wrong} of {len(lines)} cycles are wrong" in (tmp_path / "m.html").read_text()


def test_a_run_of_the_first_release_whose_data_has_moved(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(STORED / "card", tmp_path / "run")
    words = "mistakes", run, "m.html", "--set", "test"
    assert "say where with --data" in refused(*words)
    assert "the data has no 00002_0_000" in refused(*words, "--data", home / "data")
    assert "11 of 15 cycles are wrong" in (text := page(run, "--data", STORED / "data")) and len(sounds(text)) == 12


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["m.html"], "has no validation set. Give --set test."),
        (["run/report.html", "--set", "test"], "may not be a report.html"),
        (["run/result.json", "--set", "test"], "must end in .html"),
        (["m.html", "--count", 51], "from 1 to 50"),
        (["m.html", "--set", "test", "--data", "a", "--data", "b"], "once for each"),
    ],
)
def test_refusals(run, monkeypatch, words, expected):
    monkeypatch.chdir(run.parent)
    assert expected in refused("mistakes", run, *words)
    assert "not a finished run" in refused("mistakes", run.parent, "m.html")
