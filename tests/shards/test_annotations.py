"""Cycle times, as `predict` and `prepare` both read them."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsc_dist.prediction.requests import read_requests
from shards.corpora import table
from shards.corpora.mapping import Mapping
from shards.corpora.names import NamePattern
from shards.errors import Problems, UserError
from tests.support import corpora

CYCLES = [(0.25, 1.5, "crackle"), (1.5, 62.75, "normal")]
EVENTS = [{"start": 250, "end": 1500, "type": "Fine Crackle"}, {"start": "1500", "end": "62750", "type": "Normal"}]
FORMS = {
    "icbhi.txt": "0.25\t1.5\t1\t0\n1.5\t62.75\t0\t0\n",
    "icbhi-header.txt": "Start End Crackles Wheezes\n0.25 1.5 1 0\n1.5 62.75 0 0\n",
    "audacity.txt": "0.250000\t1.500000\tfine crackles\n1.500000\t62.750000\tNormal\n",
    "audacity-windows.txt": "\ufeff0,250000\t1,500000\tcrackle\r\n1,500000\t62,750000\tnormal\r\n",
    "audacity-spectral.txt": "0.25\t1.5\tcrackle\n\\\t100.0\t900.0\n1.5\t62.75\tnormal\n\\\t-1.0\t-1.0\n",
    "audacity.srt": "1\n00:00:00,250 --> 00:00:01,500\ncrackle\n\n2\n00:00:01,500 --> 00:01:02,750\nnormal\n",
    "audacity.vtt": "WEBVTT\n\n1\n00:00.250 --> 00:01.500\ncrackle\n\n00:01.500 --> 01:02.750 line:0\nnormal\n",
    "praat.Table": "line\ttmin\ttier\ttext\ttmax\n1\t0.25\tlung\tcrackle\t1.5\n2\t1.5\tlung\tnormal\t62.75\n",
    "praat.txt": "tmin\ttext\ttmax\n0.25\tcrackle\t1.5\n1.5\tnormal\t62.75\n",
    "hf-lung.txt": "D 00:00:00.250 00:00:01.500\nNormal 00:00:01.500 00:01:02.750\n",
    "label-first.txt": "Coarse crackles 0.25 1.5\nnormal 1.5 62.75\n",
    "index.txt": "Ward 3\ncycle\tend\tstart\tclass\n0\t1.5\t0.25\tcrackle\n1\t62.75\t1.5\tnormal\n",
    "units.txt": "No Start time (ms) End time (ms) Label\n1 250 1500 crackle\n2 1500 62750 normal\n",
    "short-header.txt": "start\tend\n0.25\t1.5\tcrackle\n1.5\t62.75\tnormal\n",
    "pandas.csv": ",start,end,label\n0,0.25,1.5,crackle\n1,1.5,62.75,normal\n",
    "no-header.csv": "0.25,1.5,fine crackle\n1.5,62.75,normal\n",
    "icbhi-mixed.txt": "0.25   1.5\t1\t0\n1.5\t\t62.75\t\t0\t0\n",
    "aligned.txt": "0.25\t\t1.5\t\tcrackle\n1.5\t62.75   normal\n",
    "elan.txt": "lung\t\t0.25\t1.5\t1.25\tcrackle\nlung\t\t1.5\t62.75\t61.25\tnormal\n",
    "elan-no-duration.txt": "lung\t\t0.25\t1.5\tcrackle\nlung\t\t1.5\t62.75\tnormal\n",
    "elan-no-tier.txt": (
        "00:00:00.250\t0.25\t00:00:01.500\t1.5\tcrackle\n00:00:01.500\t1.5\t00:01:02.750\t62.75\tnormal\n"
    ),
    "elan-all-formats.txt": (
        '"#file:///a.wav -- offset: 0"\n\n'
        "lung\t007\t00:00:00.250\t0.25\t250\t00:00:01.500\t1.5\t1500\t00:00:01.250\t1.25\t1250\tcrackle\ta.eaf\n"
        "lung\t007\t00:00:01.500\t1.5\t1500\t00:01:02.750\t62.75\t62750\t00:01:01.250\t61.25\t61250\tnormal\ta.eaf\n"
    ),
    "elan-header.txt": (
        "Begin Time - hh:mm:ss.ms\tBegin Time - msec\tEnd Time - hh:mm:ss.ms\tEnd Time - msec\tDuration - msec\tlabel\n"
        "00:00:00.250\t250\t00:00:01.500\t1500\t1250\tcrackle\n00:00:01.500\t1500\t00:01:02.750\t62750\t61250\tnormal\n"
    ),
    "elan-msec.txt": "Begin Time - msec\tEnd Time - ss.msec\tlabel\n250\t1.5\tcrackle\n1500\t62.75\tnormal\n",
    "label-duration.txt": "crackle 0.25 1.5 1.25\nnormal 1.5 62.75 61.25\n",
    "raven.txt": (
        "Selection\tView\tBegin Time (s)\tEnd Time (s)\tDelta Time (s)\tClass\n"
        "1\tWaveform 1\t0.25\t1.5\t1.25\tcrackle\n1\tSpectrogram 1\t0.25\t1.5\t1.25\tcrackle\n"
        "2\tWaveform 1\t1.5\t62.75\t61.25\tnormal\n2\tSpectrogram 1\t1.5\t62.75\t61.25\tnormal\n"
    ),
    "raven-commas.txt": "No,View,Begin,End,Class\n1,Waveform 1,0.25,1.5,crackle\n2,Waveform 1,1.5,62.75,normal\n",
    "sprsound.json": json.dumps({"record_annotation": "DAS", "event_annotation": EVENTS}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    found = tmp_path_factory.mktemp("annotated")
    corpora.write_noise(found / "a.wav", 63, rate=100)
    return found


def to_predict(folder, name, mapping=None):
    (request,) = read_requests([str(folder / "a.wav")], folder / name, {}, mapping or Mapping())
    return [(span.start, span.end, span.label) for span in request.cycles]


def to_prepare(folder, name, mapping=None):
    (folder / "list.csv").write_text(f"audio,patient,annotation file\na.wav,1,{name}\n")
    recordings = table.read(folder / "list.csv", problems := Problems(), mapping=mapping)
    problems.raise_any()
    return [(cycle.start, cycle.end, cycle.label) for one in recordings for cycle in one.cycles]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_cycles(folder, name):
    (folder / name).write_bytes(FORMS[name].encode())
    assert to_predict(folder, name) == to_prepare(folder, name) == to_predict(folder, "list.csv") == CYCLES


@pytest.mark.parametrize(
    ("name", "encoding"), [("praat.Table", "utf-16-be"), ("audacity.txt", "utf-16-le"), ("audacity.srt", "utf-16-le")]
)
def test_utf_16_as_praat_and_excel_save_it(folder, name, encoding):
    (folder / name).write_bytes(f"\ufeff{FORMS[name]}".encode(encoding))
    assert to_prepare(folder, name) == CYCLES


def test_a_point_label_has_no_length_and_is_no_cycle(folder, capsys):
    (folder / "points.txt").write_text("0.25\t1.5\twheeze\n2.0\t2.0\tcough\n3.0\ttalk\n")
    assert to_predict(folder, "points.txt") == [(0.25, 1.5, "wheeze"), (2, 2, "cough"), (3, 3, "talk")]
    assert to_prepare(folder, "points.txt") == [(0.25, 1.5, "wheeze")]
    assert "left out: 2 (cough, talk)" in capsys.readouterr().err


def test_a_mapping_serves_both(folder):
    (folder / "own.csv").write_text("t_on,t_off,Finding\n0.25,1.5,Crep\n1,2,I\n1.5,62.75,N\n")
    with pytest.raises(UserError, match="t_on:"):
        to_predict(folder, "own.csv")
    mapping = Mapping.load(None, ["t_on=start", "t_off=end", "finding=label"], ["crep=crackle", "N=normal", "I=skip"])
    assert to_predict(folder, "own.csv", mapping) == to_prepare(folder, "own.csv", mapping) == CYCLES


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("x.txt", b"0 0.4 3.1\n1 3.1 6.0\n", "first column may be a count"),
        ("x.txt", b'"start" "end"\n"1" 0.4 3.1\n"2" 3.1 6.0\n', "first column may be a count"),
        ("x.txt", b"start\tduration\n0.4\t2.7\n", "a start and a duration"),
        ("x.txt", b"breathes well\n", "no line has a start and an end"),
        ("x.txt", b"a.wav 0.4 3.1\nb.wav 0.2 1.0\n", "begin with audio files"),
        ("x.txt", b"0.4\t3.1\tnormal\nsee notes\n", "x.txt:2: the start is 'see'"),
        ("x.txt", b"O.4\t3.1\tnormal\n3.1\t6.0\tnormal\n", "x.txt:1: the start is 'O.4'"),
        ("x.txt", b"D 0:0O.4 0:01.6\nD 0:01.7 0:03\n", "x.txt:1: the start is '0:0O.4'"),
        ("x.txt", "0.4\t3.1\trâle\n".encode("cp1252"), "UTF-8"),
        ("x.txt", b"wheeze 0.4 2.7 0.93\n", r"more than two times \(0.4, 2.7, 0.93\)"),
        ("x.txt", b"lung\t\t400\t2700\t2300\twheeze\n", "may be seconds or milliseconds"),
        ("x.txt", b"t\t\t0.4\t2.7\t2.3\twheeze\nt\t\t3.0\t5.0\t2.5\twheeze\n", "line 2 has no begin, end and duration"),
        ("x.txt", b"D 0:00.4 0:01.6\nWard 3\n1.7 3.0\n", "x.txt:1: the start is 'D'"),
        ("x.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("x.TextGrid", b'File type = "ooTextFile"\n', "Down to Table"),
    ],
)
@pytest.mark.parametrize("reader", [to_predict, to_prepare])
def test_an_ambiguous_annotation_gets_the_cause(folder, reader, name, content, expected):
    (folder / name).write_bytes(content)
    with pytest.raises(UserError, match=expected):
        reader(folder, name)


PIECES = st.sampled_from([*'01\t ,;:."\\\n\n-', "2.5", "1e999", "start", "end", "wheeze", "crackles", " --> ", "NA"])


@given(st.sampled_from(sorted(FORMS)), st.integers(0, 60), st.integers(0, 9), st.lists(PIECES, max_size=8))
def test_any_damage_gives_cycles_or_a_message(folder, name, at, removed, pieces):
    """Where damaged text parses, `prepare` stores no span that `predict` would not label, and all are finite."""
    results = read_damaged(folder, name, FORMS[name][:at] + "".join(pieces) + FORMS[name][at + removed :])
    for cycles in results.values():
        assert all(math.isfinite(start) and math.isfinite(end) for start, end, _ in cycles)
    if len(results) == 2:
        whole_file = (0, 63)  # the cycle that `prepare` makes of a label with no times
        stored = [cycle for cycle in results[to_prepare] if cycle[:2] != whole_file]
        assert stored == sorted(cycle for cycle in results[to_predict] if cycle[0] != cycle[1])


@given(
    st.sampled_from(sorted(set(FORMS) - {"sprsound.json"})),
    st.integers(0, 60),
    st.integers(0, 9),
    st.lists(PIECES, max_size=8),
)
def test_damage_in_the_last_line_never_changes_the_first_cycle(folder, name, offset, removed_count, pieces):
    head, _, line = FORMS[name].rstrip().rpartition("\n")
    content = f"{head}\n{line[:offset]}{''.join(pieces)}{line[offset + removed_count :]}\n"
    for cycles in read_damaged(folder, name, content).values():
        assert CYCLES[0] in cycles


def read_damaged(directory, name, content):
    """Return the cycles from each reader that accepts `content`. A refusal must name the file."""
    (directory / name).write_bytes(content.encode())
    results = {}
    for reader in (to_predict, to_prepare):
        try:
            results[reader] = reader(directory, name)
        except UserError as error:
            assert name in str(error)
    return results


def test_elan_annotations_may_be_empty(folder):
    (folder / "x.txt").write_text("breaths\t\t00:00:01.000\t1.0\t00:00:03.500\t3.5\t00:00:02.500\t2.5\t\n")
    assert to_predict(folder, "x.txt") == [(1, 3.5, None)]


def test_mapped_clock_headings_are_not_milliseconds(folder):
    (folder / "x.csv").write_text("In (mm:ss.ms),Out (ms),label\n00:00.250,1500,crackle\n00:01.500,62750,normal\n")
    mapping = Mapping.load(None, ["In (mm:ss.ms)=start", "Out (ms)=end"])
    assert to_predict(folder, "x.csv", mapping) == to_prepare(folder, "x.csv", mapping) == CYCLES


def test_two_sounds_in_one_span_are_one_cycle(folder):
    (folder / "x.txt").write_text(
        "D 0:01.0 0:02.0\nRhonchi 0:01.0 0:02.0\nStridor 0:03.0 0:04.0\nWheeze 0:03.0 0:04.0\n"
    )
    assert to_predict(folder, "x.txt") == to_prepare(folder, "x.txt") == [(1, 2, "both"), (3, 4, "wheeze")]


def test_predict_keeps_a_recording_with_only_breath_phases(folder):
    (folder / "x.txt").write_text("I 0:01.0 0:02.0\nE 0:02.0 0:03.0\n")
    mapping = Mapping.load(None, [], ["I=skip", "E=skip"])
    (request,) = read_requests([str(folder / "a.wav")], folder / "x.txt", {}, mapping)
    assert (request.label, request.cycles) == ("normal", [])


def test_annotations_beside_the_audio_need_no_table(tmp_path):
    for name, annotation in (("p1_a", "p1_a.txt"), ("p2_a", "p2_a_label.txt"), ("p3_a", "other.txt")):
        corpora.write_noise(tmp_path / f"{name}.wav")
        (tmp_path / annotation).write_text("0.5\t1.5\twheeze\n")
    recordings = table.read(tmp_path, problems := Problems(), names=NamePattern("{patient}_*"))
    assert [(one.patient, one.cycles[0].end, one.timed) for one in recordings] == [("p1", 1.5, True), ("p2", 1.5, True)]
    assert problems == ["p3_a.wav: needs a {label} in --names, or one annotation file such as p3_a.txt"]


def test_a_listing_gives_predict_the_true_labels(folder):
    (folder / "true.csv").write_text("file,start,end,label\na,,,wheezes\na,0,1,rhonchi\na,1,2,unsure\n")
    (request,) = read_requests([], folder / "true.csv", {}, Mapping())
    assert (request.label, [span.label for span in request.cycles]) == ("wheeze", ["wheeze", "unsure"])


def test_no_file_of_a_folder_that_may_be_audio_is_left_out_in_silence(tmp_path, capsys):
    for name in ("a.wav", "b.M4A", "c.dss", "d", ".e.wav", "._a.wav", "notes.txt"):
        (tmp_path / name).touch()
    assert [one.path.name for one in read_requests([str(tmp_path)], None, {}, Mapping())] == ["a.wav", "b.M4A"]
    assert capsys.readouterr().err.splitlines() == [
        "Hidden audio files, left out: 1 (.e.wav)",
        "Files with no known audio extension, left out: 2 (c.dss, d)",
    ]
