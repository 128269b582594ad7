"""Verdicts, events and windows of whole recordings. The audio is synthetic."""

import re
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from rsc_dist import api
from rsc_dist.prediction.plot import COLOURS
from rsc_dist.scoring.events import LONGEST_GAP_SECONDS
from shards.cycles import LABELS
from tests.prediction.said import CHANCE, chances, evaluated, predicted
from tests.support import corpora
from tests.support.commands import refused, rsc


def first_with(recordings, labels):
    return next(one for one in recordings if one.split == "test" and {c.label for c in one.cycles} == labels)


@pytest.fixture(scope="module")
def healthy(recordings):
    return first_with(recordings, {"normal"})


@pytest.fixture(scope="module")
def wheezy(recordings):
    return first_with(recordings, {"normal", "wheeze"})


def times_file(path, recording, labelled=False):
    path.write_text("".join(f"{c.start}\t{c.end}\t{c.label if labelled else ''}\n" for c in recording.cycles))
    return path


def test_the_verdict_comes_first_and_then_the_merged_events(models, healthy, wheezy):
    words = models["best-tiny"], "--audio", healthy.audio, wheezy.audio
    clear, ill, *events = rsc("predict", *words).out.splitlines()
    assert re.fullmatch(rf"{healthy.audio}: normal \(probability of abnormal 0\.[0-4]\d\)", clear)
    assert re.match(rf"{wheezy.audio}: (wheeze|both) \(", ill)

    rows = predicted(*words, "--per", "event")
    assert [line.split() for line in events] == [
        [f"{row['start']:.1f}", "to", f"{row['end']:.1f}", "s", row["predicted"]] for row in rows
    ]
    rows = [row for row in rows if row["predicted"] == "wheeze"]
    assert rows and all(after["start"] - before["end"] > LONGEST_GAP_SECONDS for before, after in pairwise(rows))
    middles = [(cycle.start + cycle.end) / 2 for cycle in wheezy.cycles if cycle.label == "wheeze"]
    assert all(any(row["start"] - 0.5 < middle < row["end"] + 0.5 for row in rows) for middle in middles)


def test_each_form_has_the_same_columns(models, wheezy):
    words, duration = (models["best-tiny"], "--audio", wheezy.audio), soundfile.info(wheezy.audio).duration
    forms = {per: predicted(*words, "--per", per) for per in ("recording", "event", "window")}
    assert {tuple(row) for rows in forms.values() for row in rows} == {("file", "start", "end", "predicted", *LABELS)}
    assert [(row["start"], row["end"]) for row in forms["recording"]] == [(0, pytest.approx(duration, abs=1e-4))]
    assert predicted(*words) == forms["window"]
    assert (forms["window"][0]["start"], forms["window"][-1]["end"]) == (0, forms["recording"][0]["end"])
    assert "--window is for rows of windows" in refused("predict", *words, "--per", "event", "--window", 2)


def test_python_says_the_same_in_one_call(models, wheezy, tmp_path):
    model, words = api.load_model(models["best-tiny"]), (models["best-tiny"], "--audio", wheezy.audio)
    times = [(cycle.start, cycle.end) for cycle in wheezy.cycles]
    said = model.predict(wheezy.audio, cycles=times)
    assert said == model.predict(*soundfile.read(wheezy.audio, dtype="int16"), cycles=times)

    (verdict,) = predicted(*words, "--per", "recording")
    assert (said.label, said.probabilities) == (verdict["predicted"], {label: verdict[label] for label in LABELS})
    events = [(row["start"], row["end"], row["predicted"]) for row in predicted(*words, "--per", "event")]
    assert [(round(event.start, 4), round(event.end, 4), event.label) for event in said.events] == events
    cycles = predicted(*words, "--cycles", times_file(tmp_path / "times.txt", wheezy))
    assert [cycle.prediction.label for cycle in said.cycles] == [row["predicted"] for row in cycles]


@pytest.mark.parametrize("names", [["best-tiny"], ["bts-card-tiny"], ["best-tiny", "pcmcl-tiny"]], ids="+".join)
@pytest.mark.parametrize("per", ["recording", "cycle"])
def test_evaluate_and_predict_agree(models, data, recordings, tmp_path, names, per):
    runs, tested = [models[name] for name in names], [one for one in recordings if one.split == "test"]
    lines = [
        f"{one.audio},{one.age},{one.sex},{one.location},{one.device},{cycle.start},{cycle.end}\n"
        for one in tested
        for cycle in one.cycles
    ]
    (listing := tmp_path / "list.csv").write_text("audio,age,sex,location,device,start,end\n" + "".join(lines))
    found = predicted(*runs, "--cycles", listing, *(["--per", per] if per == "recording" else []))
    scores, rows = evaluated(tmp_path, *runs, "--data", data, "--per", per)
    rows.sort(key=lambda row: row["key"])
    assert scores[f"{per}s"] == len(found) == (21 if per == "recording" else 105)
    assert chances(found) == pytest.approx(chances(rows), **CHANCE)
    assert [row["predicted"] for row in found] == [row["predicted"] for row in rows]


def test_a_cycle_models_windows_have_its_own_length_and_a_stated_rule(models, wheezy):
    model = api.load_model(models["pcmcl-tiny"])
    model.models[0].calibrations.clear()
    samples, rate = soundfile.read(wheezy.audio)
    starts = [0, 1.5, 3]
    each = [model.predict(samples[round(at * rate) : round((at + 3) * rate)], rate).probabilities for at in starts]
    expected = np.average(chances(each), axis=0, weights=[1 - one["normal"] for one in each])
    assert chances([model.predict(samples[: 6 * rate], rate).probabilities])[0] == pytest.approx(expected, **CHANCE)


@pytest.mark.parametrize("name", ["best-tiny", "pcmcl-tiny"])
def test_a_wheeze_at_the_very_end_of_a_long_array_is_heard(models, wheezy, name):
    model, (breaths, rate) = api.load_model(models[name]), soundfile.read(wheezy.audio)
    normal, wheeze = (
        next(breaths[round(c.start * rate) : round(c.end * rate)] for c in wheezy.cycles if c.label == label)
        for label in ("normal", "wheeze")
    )
    events = model.predict(np.concatenate([np.resize(normal, 40 * rate), wheeze, wheeze]), rate).events
    ends = [event.end for event in events if event.label == "wheeze"]
    assert ends and min(ends) > 40


def test_a_cycle_that_is_cropped_is_reported(models, wheezy, tmp_path, capsys):
    (times := tmp_path / "times.txt").write_text("0\t1\n1\t5\n")
    note = "1 of 2 cycles are cropped to the clip of 3 s"
    assert note in rsc("predict", models["pcmcl-tiny"], "--audio", wheezy.audio, "--cycles", times).err
    assert "cropped" not in rsc("predict", models["best-tiny"], "--audio", wheezy.audio, "--cycles", times).err
    api.load_model(models["pcmcl-tiny"]).predict(wheezy.audio, cycles=[(0, 1), (1, 5)])
    assert note in capsys.readouterr().err


def test_the_picture_shows_the_true_labels_where_they_lie(models, healthy, tmp_path):
    duration = soundfile.info(healthy.audio).duration
    (times := tmp_path / "times.txt").write_text(f"0\t{duration / 2}\tnormal\n{duration / 2}\t{duration}\tboth\n")
    rsc("predict", models["best-tiny"], "--audio", healthy.audio, "--cycles", times, "--plot", tmp_path)
    pixels = imread(tmp_path / f"{healthy.audio.stem}.png")[..., :3]
    lanes = pixels[len(pixels) * 3 // 4 :]
    normal, both = ((abs(lanes - to_rgb(COLOURS[at])).max(axis=2) < 0.01).nonzero() for at in (0, 3))
    beside = np.isin(normal[0], both[0])
    assert normal[1][beside].max() < both[1].min()
    assert np.ptp(both[1]) == pytest.approx(np.ptp(normal[1][beside]), abs=4)
    assert normal[0].min() < both[0].min() and normal[1].max() >= both[1].max()  # the predicted lane, above it


def test_an_hour_takes_bounded_memory(models, tmp_path):
    peaks = []
    for minutes in (2, 60):
        corpora.write_noise(tmp_path / "long.wav", 60 * minutes, 4000)
        tracemalloc.start()
        rsc("predict", models["best-tiny"], "--audio", tmp_path / "long.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.25 * 3600 * 4000 * 4
