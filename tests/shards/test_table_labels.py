"""The labels and the split that `rsc prepare table` stores, and where it finds them."""

import pytest

from rsc_dist.stream.catalog import Catalog
from rsc_dist.tasks import SHIPPED, column_task
from shards.dataset import Dataset
from shards.errors import UserError
from tests.support import corpora
from tests.support.commands import refused, rsc

SKIP_PHASES = ("--label", "I=skip", "--label", "E=skip")
NAMES = ("--names", "{patient}_*")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def write_source(source, audio_stems, text_files):
    for stem in audio_stems.split():
        corpora.write_noise(source / f"{stem}.wav", 3, rate=1000)
    for name, content in text_files.items():
        (source / name).write_text(content)


def prepare_table(source, *options):
    """Return the recordings' index rows by name, and the notes."""
    notes = rsc("prepare", "table", source, source.parent / "data", *options).err
    rows = Dataset.open(str(source.parent / "data")).recording_index().to_pylist()
    return {row["recording"]: row for row in rows}, notes


def get_column(rows, name):
    return {recording: row[name] for recording, row in rows.items()}


def get_classes(source, task):
    catalog = Catalog([Dataset.open(str(source.parent / "data"))]).with_task(task)
    return {str(key): task.classes[index] for key, index in zip(catalog.key, catalog.label, strict=True)}


def expect_refusal(source, *options):
    message = refused("prepare", "table", source, source.parent / "data", *options)
    assert not (source.parent / "data").exists()
    return message


def test_normal_and_abnormal_labels_serve_the_binary_task(source):
    table = "audio,patient,label,start,end\na,1,Normal,,\nb,2,Abnormal,,\nc,3,bad,0,1\nc,3,wheeze,1,2\n"
    write_source(source, "a b c", {"t.csv": table})
    rows, _ = prepare_table(source, "--label", "bad=abnormal", "--test-share", 0)
    assert get_column(rows, "label") == {"a": "normal", "b": "abnormal", "c": "abnormal"}
    classes = get_classes(source, SHIPPED["binary"])
    assert [key for key, name in classes.items() if name == "normal"] == ["a_000", "a"] and len(classes) == 7
    summary = rsc("inspect", source.parent / "data").out.splitlines()
    assert dict(zip(summary[2].split(), summary[3].split(), strict=True))["abnormal"] == "2"
    catalog = Catalog([Dataset.open(str(source.parent / "data"))])
    with pytest.raises(UserError, match="--task binary"):
        catalog.check_labels(catalog.rows("train", [0]))


def test_a_table_with_only_a_diagnosis_has_null_labels(source):
    table = "audio,patient,diagnosis,start,end\na,1,Healthy,,\nb,2,COPD,0,1\nb,2,COPD,1,2\n"
    write_source(source, "a b", {"t.csv": table})
    rows, notes = prepare_table(source)
    assert get_column(rows, "label") == {"a": None, "b": None} and "has no labels" in notes
    expected = dict.fromkeys(["a", "a_000"], "healthy") | dict.fromkeys(["b", "b_000", "b_001"], "copd")
    assert get_classes(source, column_task("diagnosis", ["healthy", "copd"], None)) == expected


@pytest.mark.parametrize("seed", range(4))
def test_patients_with_no_label_are_stratified_by_diagnosis(source, seed):
    lines = [f"p{index},{index},{('healthy', 'asthma', 'copd')[index % 3]}" for index in range(15)]
    stems = " ".join(f"p{index}" for index in range(15))
    write_source(source, stems, {"t.csv": "\n".join(["audio,patient,diagnosis", *lines])})
    rows, _ = prepare_table(source, "--seed", seed)
    test_diagnoses = [dict(row["extra"])["diagnosis"] for row in rows.values() if row["split"] == "test"]
    assert sorted(test_diagnoses) == ["asthma", "copd", "healthy"]


def test_a_directory_of_diagnoses_needs_no_table(source):
    write_source(source, "asthma/p1_a healthy/p2_a", {})
    rows, _ = prepare_table(source, "--names", "{diagnosis}/{patient}_*")
    assert {(row["label"], dict(row["extra"])["diagnosis"]) for row in rows.values()} == {
        (None, "asthma"),
        (None, "healthy"),
    }


def test_labels_under_an_unknown_heading_are_not_stored_as_null(source):
    write_source(source, "a b", {"t.csv": "audio,patient,Finding\na,1,normal\nb,2,Wheezes\n"})
    assert "line 3 has 'Wheezes' under 'finding'" in expect_refusal(source)


def test_a_title_that_resembles_a_header_does_not_hide_the_labels(source):
    write_source(source, "p1_a", {"t.csv": "Recording,\naudio,label\np1_a,normal\n"})
    assert get_column(prepare_table(source, *NAMES)[0], "label") == {"p1_a": "normal"}


def test_hf_lung_keeps_healthy_recordings_and_names_unannotated_ones(source):
    phases = "I 00:00:00.100 00:00:01.000\nE 00:00:01.000 00:00:02.000\n"
    annotations = {
        "p1_a_label.txt": phases,
        "p2_a_label.txt": phases + "D 00:00:00.100 00:00:01.000\n" * 2,
        "p3_a_label.txt": phases + "Rub 00:00:00.100 00:00:01.000\n",
        "p4_a_label.txt": "",
        "p5_a_label.txt": "Rub 00:00:00.100 00:00:01.000\n",
    }
    write_source(source, "p1_a p2_a p3_a p4_a p5_a", annotations)
    rows, notes = prepare_table(source, *NAMES, *SKIP_PHASES, "--label", "rub=skip")
    assert get_column(rows, "label") == {"p1_a": "normal", "p2_a": "crackle", "p3_a": None}
    assert get_column(rows, "events") == {
        "p1_a": [],
        "p2_a": [{"start": 0.1, "end": 1, "label": "crackle"}],
        "p3_a": [],
    }
    assert "lists no cycles, left out: 1 (p4_a.wav)" in notes and "only skipped rows, left out: 1 (p5_a.wav)" in notes


@pytest.mark.parametrize(
    ("other_rows", "expected"),
    [
        ("a,1,rub,1,2", None),
        ("a,1,rub,,", None),
        ("a,1,I,1,2", "normal"),
        ("a,1,rub,1,2\na,1,wheeze,2,3", "wheeze"),
        ("a,1,rub,1,2\na,1,normal,,", "normal"),
    ],
)
def test_a_skipped_finding_does_not_make_its_recording_normal(source, other_rows, expected):
    write_source(source, "a", {"t.csv": f"audio,patient,label,start,end\na,1,normal,0,1\n{other_rows}\n"})
    rows, _ = prepare_table(source, *SKIP_PHASES, "--label", "rub=skip")
    assert rows["a"]["label"] == expected and rows["a"]["events"][0]["label"] == "normal"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            "a,1,normal,,,x\na,1,crackle,0,1,x",
            "t.csv:3: the cycle is crackle, but its whole recording is normal at t.csv:2",
        ),
        ("a,1,abnormal,0,1,x\na,1,normal,,,x", "t.csv:2: the cycle is abnormal, but its whole recording is normal"),
        ("a,1,wheeze,,,x\na,1,both,0,1,x", "the cycle is both, but its whole recording is wheeze"),
        ("a,1,normal,0,1,x\na,1,wheeze,0,1,x", "as t.csv:2, with the label wheeze in place of normal"),
        ("a,1,crackle,0,1,x\na,1,wheeze,0,1,y", "as t.csv:2, with another rater"),
        ("a,1,wheeze,0,1,x\nabsent,2,I,0,1,x", "t.csv:3: there is no audio file"),
    ],
)
def test_contradictory_rows_are_refused(source, rows, expected):
    write_source(source, "a", {"t.csv": f"audio,patient,label,start,end,rater\n{rows}\n"})
    assert expected in expect_refusal(source, *SKIP_PHASES)


def test_a_patient_column_must_agree_with_the_file_name(source):
    write_source(
        source, "p1_a p1_b p1_c", {"t.csv": "audio,patient,label\np1_a,p1,normal\np1_b,NA,normal\np1_c,v3,normal"}
    )
    message = expect_refusal(source, *NAMES)
    assert "1 problem" in message and "t.csv:4: the patient column has 'v3' and the file name has 'p1'" in message
    rows, _ = prepare_table(source, *NAMES, "--column", "patient=skip")
    assert set(get_column(rows, "patient").values()) == {"p1"}


def test_a_cell_that_overrides_the_file_name_is_counted(source):
    write_source(source, "p1_Pl", {"t.csv": "audio,label,location\np1_Pl,normal,trachea\n"})
    rows, notes = prepare_table(source, "--names", "{patient}_{location}")
    assert rows["p1_Pl"]["location"] == "trachea" and "take precedence: location (1)" in notes


@pytest.mark.parametrize("name", ["p1_a.csv", "p1_a.Table.1.selections.txt", "p1_a.selections.txt"])
def test_a_single_annotation_file_is_found_by_its_name(source, name):
    write_source(source, "p1_a", {name: "start,end,label\n0.5,1.5,wheeze\n"})
    assert prepare_table(source, *NAMES)[0]["p1_a"]["events"] == [{"start": 0.5, "end": 1.5, "label": "wheeze"}]


def test_csv_annotations_do_not_count_as_further_tables(source):
    files = {"t.csv": "audio,patient,annotation file\na,1,a.csv\n", "a.csv": "start,end,label\n0,1,wheeze\n"}
    write_source(source, "a", files)
    assert get_column(prepare_table(source)[0], "label") == {"a": "wheeze"}


@pytest.mark.parametrize("options", [(), NAMES])
def test_several_tables_are_named(source, options):
    write_source(source, "p1_a", {"people.csv": "patient,age\np1,4\n", "files.csv": "audio,label\np1_a,normal\n"})
    message = expect_refusal(source, *options)
    assert "files.csv, people.csv. Give one of them as the source" in message and ".wav" not in message


def test_validation_rows_join_train(source):
    table = "audio,patient,label,split\na,1,normal,train\nb,1,normal,Val\nc,2,normal,validation\nd,3,normal,test\n"
    write_source(source, "a b c d", {"t.csv": table})
    rows, notes = prepare_table(source)
    assert get_column(rows, "split") == {"a": "train", "b": "train", "c": "train", "d": "test"}
    assert "The 2 val rows joined train" in notes


def test_the_split_is_taken_from_directories_unless_a_share_is_given(tmp_path):
    stems = "Training/normal/p1_a val/normal/p2_a test/normal/p3_a test/normal/p4_a"
    options = ("--names", "{label}/{patient}_*")
    write_source(source := tmp_path / "one" / "source", stems, {})
    rows, _ = prepare_table(source, *options)
    assert get_column(rows, "split") == {"p1_a": "train", "p2_a": "train", "p3_a": "test", "p4_a": "test"}
    write_source(source := tmp_path / "two" / "source", stems, {})
    assert set(get_column(prepare_table(source, *options, "--test-share", 1)[0], "split").values()) == {"test"}


def test_directories_above_the_source_give_no_split(tmp_path):
    source = tmp_path / "test" / "source"
    write_source(source, "a", {"t.csv": f"audio,patient,label\n{source / 'a.wav'},1,normal\n"})
    assert get_column(prepare_table(source)[0], "split") == {"a": "train"}


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ("train/p1_a test/p1_b", "patient p1 is in train, and in test"),
        ("train/p1_a more/p2_a", "is in no train or test"),
    ],
)
def test_split_directories_that_leak_or_miss_a_file_are_refused(source, stems, expected):
    write_source(source, stems, {})
    assert expected in expect_refusal(source, *NAMES)
