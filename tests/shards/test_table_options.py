"""`rsc prepare table --add` reads a later table as the first one was read."""

import pytest

from shards import store
from shards.dataset import MANIFEST, Dataset
from tests.support.commands import rsc
from tests.support.corpora import write_noise


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def prepare(tmp_path, data):
    """Prepare a table with one recording for each patient number. A column's `{}` becomes that number."""

    def run_prepare(numbers, *options, status=0, **columns):
        columns = {"audio": "P{}_visit.wav", "patient": "P{}", "label": "normal"} | columns
        columns = {name: template for name, template in columns.items() if template is not None}
        for number in numbers:
            write_noise(tmp_path / columns["audio"].format(number), seconds=1)
        rows = [",".join(columns.values()).replace("{}", str(number)) for number in numbers]
        (tmp_path / "list.csv").write_text("\n".join([",".join(columns), *rows]))
        return rsc("prepare", "table", tmp_path / "list.csv", data, *options, status=status).err

    return run_prepare


def read_rows(data):
    return [row | dict(row["extra"]) for row in Dataset.open(str(data)).index().to_pylist()]


def is_stored(data, text):
    is_in_files = any(text.encode() in path.read_bytes() for path in data.rglob("*") if path.is_file())
    return is_in_files or text in str(read_rows(data))


def remove_stored_options(data):
    """Leave the manifest as an earlier release wrote it."""
    manifest = store.read_json(f"{data}/{MANIFEST}")
    del manifest["options"]
    store.write_json(f"{data}/{MANIFEST}", manifest)


def test_an_addition_uses_the_options_of_the_first_preparation(prepare, data):
    columns = {"Surname": "SECRET{}", "label": "Rattle", "patient": None}
    options = "--column", "Surname=skip", "--label", "Rattle=crackle", "--names", "{patient}_*"
    prepare([0, 1], *options, "--site", "Porto", "--test-share", 1, **columns)
    assert "--column surname=skip" in prepare([1, 2, 3], "--add", **columns)
    prepare([4], "--add", **columns)
    rows = [(row["patient"], row["split"], row["site"], row["label"]) for row in read_rows(data)]
    assert sorted(rows) == [(f"P{number}", "test", "Porto", "crackle") for number in range(5)]
    assert not is_stored(data, "SECRET")


def test_an_additions_mapping_is_stored_and_its_other_options_apply_once(prepare, data):
    prepare([0], "--test-share", 0, "--names", "{patient}_*")
    options = "--column", "Phone=skip", "--test-share", 1, "--names", ""
    prepare([1], "--add", *options, Phone="SECRET{}", audio="other{}.wav")
    prepare([2], "--add", Phone="SECRET{}", patient=None)
    assert [row["split"] for row in read_rows(data)] == ["train", "test", "train"]
    assert not is_stored(data, "SECRET")


@pytest.mark.parametrize(("split", "expected"), [("test", {"test"}), ("train", {"train"})])
def test_a_data_set_with_one_split_keeps_it_when_the_addition_has_no_split_column(prepare, data, split, expected):
    prepare(range(3), split=split)
    prepare(range(3, 10), "--add")
    assert {row["split"] for row in read_rows(data)} == expected


def test_an_addition_to_several_sites_must_name_its_own(prepare, data):
    prepare([0], "--site", "Porto")
    prepare([1], "--add", "--site", "Braga")
    assert "has several: Braga, Porto. Give --site" in prepare([2], "--add", status=2)
    prepare([2], "--add", site="Faro")
    assert [row["site"] for row in read_rows(data)] == ["Porto", "Braga", "Faro"]


def test_a_data_set_without_stored_options_gets_no_column_that_it_lacks(prepare, data):
    columns = {"Surname": "SECRET{}", "age": "4{}", "ward": "3"}
    skipped = "--column", "Surname=skip", "--column", "age=skip"
    prepare([0, 1], *skipped, "--site", "Porto", "--test-share", 1, **columns)
    remove_stored_options(data)
    assert "lacks: age, surname." in prepare([2], "--add", status=2, **columns)
    prepare([2], "--add", ward="4")
    assert "lacks: age, surname." in prepare([3], "--add", status=2, **columns)
    prepare([3], "--add", *skipped, **columns)
    prepare([4], "--add", **columns)
    assert [(row["split"], row["site"], row["age"]) for row in read_rows(data)] == [("test", "Porto", None)] * 5
    assert not is_stored(data, "SECRET")


def test_a_skipped_column_does_not_return_under_another_heading(prepare, data):
    prepare([0], "--column", "Surname=skip", Surname="SECRET{}")
    assert "lacks: family" in prepare([1], "--add", status=2, Family="SECRET{}")
    prepare([1], "--add", "--column", "Family=skip", Family="SECRET{}")
    assert len(read_rows(data)) == 2 and not is_stored(data, "SECRET")


def test_an_addition_cannot_make_the_labels_less_specific(prepare, data):
    prepare([0], label="wheeze")
    assert "the source has no labels" in prepare([1], "--add", status=2, label=None, Result="normal")
    assert "--label abnormal=wheeze" in prepare([1], "--add", status=2, label="abnormal")
    prepare([1], "--add", "--label", "abnormal=wheeze", label="abnormal")
    assert [row["label"] for row in read_rows(data)] == ["wheeze", "wheeze"]


@pytest.mark.parametrize(("first", "added"), [("normal", "abnormal"), ("abnormal", "abnormal"), (None, None)])
def test_binary_and_unlabelled_data_sets_take_more_of_their_kind(prepare, data, first, added):
    prepare([0], label=first)
    prepare([1], "--add", label=added)
    assert [row["label"] for row in read_rows(data)] == [first, added]


@pytest.mark.parametrize("diagnosis", ["COPD", "unknown"])
def test_a_changed_diagnosis_is_refused(prepare, data, diagnosis):
    prepare([0], diagnosis=diagnosis)
    assert "differs in: diagnosis" in prepare([0, 1], "--add", status=2, diagnosis="asthma")
    assert len(read_rows(data)) == 1
    prepare([0, 1], "--add", diagnosis=diagnosis.lower())
    prepare([0, 1, 2], "--add")
    assert len(read_rows(data)) == 3


def test_a_changed_column_of_one_cycle_is_refused(tmp_path, data):
    write_noise(tmp_path / "a.wav")
    text = "audio,patient,label,start,end,phase\na.wav,P,normal,0,1,in\na.wav,P,normal,1,2,out"
    (table := tmp_path / "list.csv").write_text(text)
    rsc("prepare", "table", table, data)
    table.write_text(text.replace(",out", ",both"))
    assert "differs in: phase" in rsc("prepare", "table", table, data, "--add", status=2).err
