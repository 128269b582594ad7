"""The audio and the annotation files that people have, through `rsc predict`. All are made here."""

import av
import numpy as np
import pytest
import soundfile

from tests.prediction.said import CHANCE, chances, evaluated, predicted
from tests.support.commands import refused, rsc

RATE = 8000
TIMES = [(0.4, 2.1), (2.1, 4.0), (4.0, 5.5)]


@pytest.fixture(scope="module")
def run(trained):
    return trained["pcmcl-tiny"]


@pytest.fixture(scope="module")
def breaths(recordings):
    """Twelve seconds at RATE."""
    sounds = [soundfile.read(one.audio, dtype="float32") for one in recordings[3:30]]
    return np.concatenate([samples for samples, rate in sounds if rate == RATE])[: 12 * RATE]


@pytest.fixture
def wav(breaths, tmp_path):
    soundfile.write(tmp_path / "rec.wav", breaths, RATE)
    return tmp_path / "rec.wav"


def encode(path, samples, codec, **options):
    with av.open(str(path), "w", options=options) as container:
        variable = {"abr": "1"} if codec == "libmp3lame" else {}
        stream = container.add_stream(codec, rate=RATE, options=variable, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_lossy_files_in_a_folder_are_labelled_to_their_end(run, breaths, tmp_path):
    encode(tmp_path / "a.m4a", breaths, "aac")
    encode(tmp_path / "b.webm", breaths, "libopus")
    # With no length header, and with first frames that are far larger than the rest, as a guess would rely on.
    loud_start = np.concatenate([np.random.default_rng(0).uniform(-1, 1, RATE), breaths[RATE:] / 30]).astype("f")
    encode(tmp_path / "c.mp3", loud_start, "libmp3lame", write_xing="0")
    (tmp_path / "d.xyz").write_bytes(b"?")
    rows = predicted(run, "--audio", tmp_path, "--per", "recording")
    assert [(row["file"][-4:], round(row["end"])) for row in rows] == [(".m4a", 12), ("webm", 12), (".mp3", 12)]
    assert "d.xyz" in rsc("predict", run, "--audio", tmp_path).err


def test_a_wav_whose_header_gives_half_its_length_is_labelled_whole(run, wav):
    expected, data = predicted(run, "--audio", wav), bytearray(wav.read_bytes())
    size = data.index(b"data") + 4
    data[size : size + 4] = (12 * RATE).to_bytes(4, "little")
    wav.write_bytes(data)
    assert soundfile.info(wav).duration == 6 and predicted(run, "--audio", wav) == expected


def test_predict_and_evaluate_judge_awkward_audio_alike(run, breaths, tmp_path):
    plain = (breaths - breaths.mean())[: 3 * RATE] / 8
    sounds = {"plain": plain, "offset": plain + 0.05, "reversed": np.stack([plain, -plain], axis=1)}
    for name, samples in sounds.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE, "FLOAT")
    encode(tmp_path / "lossy.mp3", breaths, "libmp3lame")
    names = [*(f"{name}.wav" for name in sounds), "lossy.mp3"]
    lines = [f"{name},{at},normal,{'0,3' if 'wav' in name else '7.3,9.1'}\n" for at, name in enumerate(names)]
    (table := tmp_path / "list.csv").write_text("audio,patient,label,start,end\n" + "".join(lines))
    rsc("prepare", "table", table, tmp_path / "data", "--test-share", 1)

    found = predicted(run, "--cycles", table)
    assert chances(found[1:3]) == pytest.approx(chances(found[:1] * 2), abs=2e-3)
    rows = sorted(evaluated(tmp_path, run, "--data", tmp_path / "data")[1], key=lambda row: row["patient"])
    assert chances(rows) == pytest.approx(chances(found), **CHANCE)

    soundfile.write(tmp_path / "silent.wav", np.full((RATE, 2), 0.05), RATE)
    assert predicted(run, "--audio", tmp_path / "silent.wav", "--per", "recording")[0]["predicted"] == "silent"


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("index.txt", "cycle\tstart\tend\n", "{number}\t{start}\t{end}\n"),
        ("label-first.txt", "", "I 00:00:0{start:.3f} 00:00:0{end:.3f}\n"),
        ("spectral.txt", "", "{start:.6f}\t{end:.6f}\tbreath in\r\n\\\t100.0\t900.0\r\n"),
        ("praat.Table", "tmin\ttier\ttext\ttmax\n", "{start}\tbreaths\twheeze\t{end}\n"),
    ],
)
def test_annotation_files_give_their_times(run, wav, name, header, line):
    lines = [line.format(number=number, start=start, end=end) for number, (start, end) in enumerate(TIMES)]
    wav.with_name(name).write_text(header + "".join(lines))
    assert [(r["start"], r["end"]) for r in predicted(run, "--audio", wav, "--cycles", wav.with_name(name))] == TIMES


def test_a_table_with_only_a_header_is_refused(run, wav):
    (table := wav.with_name("list.csv")).write_text("audio,start,end\n")
    assert "list.csv has no rows" in refused("predict", run, "--cycles", table)
    assert "no row for these files" in refused("predict", run, "--cycles", table, "--audio", wav)


def test_a_point_label_is_too_short_and_a_time_past_the_end_is_refused(run, wav):
    words = run, "--audio", wav, "--cycles", (times := wav.with_name("labels.txt"))
    times.write_text("0.4\t2.1\tbreath\n3.0\t3.0\tclick\n4.0\t5.5\tbreath\n")
    assert [row["predicted"] == "too short" for row in predicted(*words)] == [False, True, False]
    times.write_text("0.4\t2.1\n11.0\t13.0\n")
    assert "from 11 to 13 s lies outside its recording" in refused("predict", *words)
