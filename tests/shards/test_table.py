import csv
import io
import json
import shutil

import numpy as np
import openpyxl
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from shards import audio
from shards.corpora import table
from shards.dataset import Dataset
from shards.errors import Problems, UserError
from tests.support import corpora
from tests.support.commands import refused, rsc

CLEAN = [
    ["audio", "patient", "label", "start", "end", "split", "age", "sex", "location", "device", "ward"],
    ["wav/a.wav", "007", "crackle", "0.25", "1.5", "train", "4.5", "male", "left posterior", "Meditron", "3"],
    ["wav/a.wav", "007", "both", "1.5", "2.75", "train", "4.5", "male", "left posterior", "Meditron", "3"],
    ["wav/b c.wav", "7", "normal", "", "", "test", "", "female", "trachea", "", ""],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    found = tmp_path_factory.mktemp("clinic")
    for name in ("a", "b c"):
        corpora.write_noise(found / "wav" / f"{name}.wav")
    return found


def saved(folder, rows, separator=",", top="", newline="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(rows)
    (folder / "table.csv").write_bytes((top + text.getvalue()).encode())
    return folder / "table.csv"


def read(path, **options):
    problems = Problems()
    return [cycle for one in table.read(path, problems, **options) for cycle in one.describe()], problems


def index(url):
    return Dataset.open(str(url)).index().to_pylist()


def test_a_clean_table(folder):
    cycles, problems = read(saved(folder, CLEAN))
    assert not problems
    assert [(c["key"], c["patient"], c["label"], c["start"], c["end"], c["age"], c["extra"]) for c in cycles] == [
        ("a_000", "007", "crackle", 0.25, 1.5, 4.5, {"ward": "3"}),
        ("a_001", "007", "both", 1.5, 2.75, 4.5, {"ward": "3"}),
        ("b-c_000", "7", "normal", 0, 3, None, {}),
    ]


SPELLINGS = {
    "audio": ["File Name", "audio_path"],
    "patient": ["Patient ID"],
    "age": ["Age (years)"],
    "sex": ["Gender"],
    "start": ["Start (s)", "start_time", "cycle_start", "tmin"],
    "crackle": ["Crackles", "fine crackles"],
    "both": ["Wheeze+Crackle", "crackles and wheezes"],
    "male": ["M"],
    "train": ["Training"],
    "left posterior": ["Pl", "Left_Posterior", "posterior left"],
    "wav/a.wav": ["wav\\a.wav", "C:\\Users\\me\\study\\wav\\a.wav", ".\\wav\\a.wav"],
    "1.5": ["0:01.5", " 1.50 "],
    "": ["NA"],
}


@given(
    st.randoms(),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "\ufeff", "Ward 3, recordings of 2026\n\n", "sep=;\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from([str, str.upper, str.title]),
    st.booleans(),
)
def test_a_table_as_people_save_it(folder, random, separator, top, newline, case, decimal_comma):
    clean, order = read(saved(folder, CLEAN)), random.sample(range(len(CLEAN[0])), len(CLEAN[0]))
    rows = [[case(random.choice([row[at], *SPELLINGS.get(row[at], [])])) for at in order] for row in CLEAN]
    if decimal_comma:
        rows = [[cell if "wav" in cell.lower() else cell.replace(".", ",") for cell in row] for row in rows]
    assert read(saved(folder, [*rows, [""] * len(order)], separator, top, newline)) == clean


@given(st.binary(max_size=80) | st.text('a0.,;"\n\\:', max_size=40).map(str.encode))
def test_any_content_gives_cycles_or_a_message(folder, content):
    (path := folder / "table.csv").write_bytes(b"audio,patient,label,start,end\nwav/a.wav,1,normal,0,1\n" + content)
    try:
        assert read(path)[0][0]["key"] == "a_000"
    except UserError as error:
        assert "table.csv" in str(error)


def test_an_excel_sheet_and_a_zip_give_the_same_shards(folder, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes, on a sheet of their own"])
    sheet = book.create_sheet()
    sheet.append(["Ward 3"])
    for row in CLEAN:
        sheet.append([float(cell) if cell[:1].isdigit() else cell or None for cell in row])
    sheet["B3"].number_format = sheet["B4"].number_format = "000"
    rsc("prepare", "table", saved(folder, CLEAN), tmp_path / "data")
    archive = shutil.make_archive(tmp_path / "clinic", "zip", folder)
    book.save(folder / "table.xlsx")
    for source in (folder / "table.xlsx", archive):
        assert "Found a finished data set" in rsc("prepare", "table", source, tmp_path / "data").err
    (folder / "table.xlsx").unlink()


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("audio", "wav/absent.wav", "table.csv:4: there is no audio file"),
        ("patient", "007", "patient 007 is in test, and in train at table.csv:2"),
        ("patient", "", "table.csv:4: has no patient"),
        ("patient", "4.04909E+17", "lost digits"),
        ("label", "no wheeze", "table.csv:4: unknown label 'no wheeze'"),
        ("label", "wheeze?", "unknown label"),
        ("split", "", "table.csv:4: the split is ''"),
        ("split", "eval", "the split is 'eval'; use train, val or test"),
        ("start", "1", "only one of start and end"),
        ("sex", "1", "the sex is '1'"),
        ("age", "6 months", "the age is '6 months'"),
    ],
)
def test_a_faulty_row_is_named(folder, tmp_path, column, value, expected):
    last = [value if name == column else cell for name, cell in zip(CLEAN[0], CLEAN[3], strict=True)]
    assert expected in refused("prepare", "table", saved(folder, [*CLEAN[:3], last]), tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"audio,label\nwav/a.wav,normal", "these columns: patient"),
        (b"audio,patient,label,start_sample,end_sample", "if 'start_sample' has cycle times"),
        (b'audio,patient,label,note\nwav/a.wav,1,normal,"coughs\nwav/b c.wav,2,normal,', "quote that is not closed"),
        (b"file,path,patient,label", "two columns for audio"),
        (b"audio,patient,label,start,end\nwav/a.wav,1,normal,0,5,1,5", "table.csv:2 has more cells"),
        (b"audio;patient;label;start_ms;end_ms\nwav/a.wav;1;normal;0;1.500", "thousands separator"),
        (b"audio,patient,label,start,end\nwav/a.wav,1,normal,250,1500", "outside its recording"),
        (
            b"audio,patient,label\nwav/a.wav,1,normal\nwav/a.wav,1,wheeze",
            "same stretch of the same audio as table.csv:2",
        ),
        (b"audio,patient,label\nwav/a.wav,p1,normal\nwav/b c.wav,P1,normal", "one spelling"),
        ("audio,patient,label\nwav/a.wav,Zoë,normal".encode("cp1252"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_gets_the_cause(folder, tmp_path, text, expected):
    (folder / "table.csv").write_bytes(text)
    assert expected in refused("prepare", "table", folder / "table.csv", tmp_path)


def test_with_no_split_column_patients_are_drawn_by_seed_and_label(tmp_path):
    rows = [["audio", "patient", "label"]]
    for number in range(60):
        corpora.write_noise(tmp_path / f"p{number % 30}" / f"{number // 30}.wav", 0.1)
        rows.append([f"p{number % 30}/{number // 30}.wav", number % 30, "wheeze" if number % 3 == 0 else "normal"])

    def test_patients(rows, seed):
        cycles, problems = read(saved(tmp_path, rows), seed=seed)
        assert not problems and len({cycle["key"] for cycle in cycles}) == 60
        assert sorted(c["label"] for c in cycles if c["split"] == "test") == ["normal"] * 8 + ["wheeze"] * 4
        return {cycle["patient"] for cycle in cycles if cycle["split"] == "test"}

    assert len(test_patients(rows, 0)) == 6
    assert test_patients(rows, 0) == test_patients([rows[0], *rows[:0:-1]], 0) != test_patients(rows, 1)


@pytest.mark.parametrize(("suffix", "subtype"), [("wav", "PCM_24"), ("ogg", "VORBIS"), ("mp3", "MPEG_LAYER_III")])
def test_stereo_audio_of_any_format(tmp_path, suffix, subtype):
    corpora.write_noise(path := tmp_path / f"a.{suffix}", 2, 22_050, subtype, channels=2)
    rsc(
        "prepare", "table", saved(tmp_path, [CLEAN[0][:5], [path.name, "1", "normal", "0.5", "1.5"]]), tmp_path / "data"
    )
    (row,) = index(tmp_path / "data")
    sound = audio.decode((tmp_path / "data" / row["shard"]).read_bytes()[row["offset"] :][: row["size"]])
    assert np.allclose(sound.samples, soundfile.read(path)[0][11_025:33_075].mean(axis=1), atol=1e-5)


def test_a_table_of_sprsound_events_gives_the_same_cycles(real_data, tmp_path):
    rows = [["file", "patient", "label", "start (ms)", "end (ms)", "split", "age", "sex", "location", "device"]]
    places = {"p1": "Pl", "p2": "Ll", "p3": "Pr", "p4": "Lr"}
    for split, folder in (("train", "train2022_json"), ("test", "test2022_json/inter_test_json")):
        for annotation in sorted((real_data / "sprsound" / "BioCAS2022" / folder).iterdir())[::8]:
            flac = real_data / "sprsound" / "BioCAS2022" / f"{split}2022_wav" / f"{annotation.stem}.flac"
            (tmp_path / "source" / folder).mkdir(parents=True, exist_ok=True)
            for path in (annotation, flac):
                shutil.copyfile(path, tmp_path / "source" / folder / path.name)
            patient, age, sex, place, _ = annotation.stem.split("_")
            about = [split, age, "MF"[int(sex)], places[place], "Yunting Model II"]
            events = json.loads(annotation.read_text())["event_annotation"]
            rows += [[flac, patient, event["type"], event["start"], event["end"], *about] for event in events]
    rsc("prepare", "sprsound", tmp_path / "source", tmp_path / "corpus")
    rsc("prepare", "table", saved(tmp_path, rows), tmp_path / "table")
    ours, theirs = ([row | {"extra": 0, "offset": 0} for row in index(tmp_path / name)] for name in ("table", "corpus"))
    assert ours == theirs and len(ours) == len(rows) - 1 > 900
