import itertools
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shards.corpora import icbhi, sprsound
from shards.errors import Problems
from tests.support import corpora


def read(corpus, root):
    problems = Problems()
    recordings = corpus.read(root, problems)
    return [cycle for recording in recordings for cycle in recording.describe()], problems


def test_icbhi_metadata(tmp_path):
    cycles, problems = read(icbhi, corpora.icbhi(tmp_path))
    assert not problems
    assert cycles[1] == {
        "key": "101_1b1_Al_sc_Meditron_001",
        "split": "train",
        "label": "crackle",
        "patient": "101",
        "recording": "101_1b1_Al_sc_Meditron",
        "start": 1.25,
        "end": 2.9,
        "age": 0.75,
        "sex": "female",
        "location": "left anterior",
        "device": "Meditron",
        "extra": {"weight": "9.8", "height": "73"},
    }
    assert [cycles[5][name] for name in ("split", "age", "sex", "extra")] == ["test", None, None, {}]


@given(
    separator=st.sampled_from(["\t", " ", "   ", ";", ",", ", ", "|"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    top=st.sampled_from(["", "\ufeff", "Exported from the ward, 2024\n\n", "first\tsecond\tthird\n"]),
    case=st.sampled_from([str, str.lower, str.upper]),
    decimal_comma=st.booleans(),
    quoted=st.booleans(),
)
def test_icbhi_text_files_as_people_save_them(tmp_path_factory, separator, newline, top, case, decimal_comma, quoted):
    root = corpora.icbhi(tmp_path_factory.mktemp("icbhi"))
    clean = read(icbhi, root)
    for path in root.rglob("*.txt"):
        text = case(path.read_text().replace("\tF\t", "\tFemale\t"))
        if decimal_comma and (quoted or "," not in separator):
            text = text.replace(".", ",")
        rows = [[f'"{cell}"' if quoted else cell for cell in line.split("\t")] for line in text.splitlines()]
        path.write_bytes((top + newline.join(separator.join(row) for row in rows)).encode())
    assert read(icbhi, root) == clean


@given(st.binary(max_size=60) | st.text('01.,;\t\n"e- x', max_size=40).map(str.encode))
def test_any_annotation_gives_cycles_or_a_problem(tmp_path_factory, content):
    root = corpora.icbhi(tmp_path_factory.mktemp("icbhi"))
    (root / "ICBHI_final_database" / "101_1b1_Al_sc_Meditron.txt").write_bytes(content)
    cycles, problems = read(icbhi, root)
    assert any("101_1b1" in problem for problem in problems) or any(cycle["patient"] == "101" for cycle in cycles)


def test_a_damaged_first_line_is_not_taken_for_a_title(tmp_path):
    root = corpora.icbhi(tmp_path)
    (root / "ICBHI_final_database" / "101_1b1_Al_sc_Meditron.txt").write_text("O.5\t1\t0\t0\n1\t2\t0\t0\n")
    assert "Meditron.txt:1: the start is 'O.5'" in read(icbhi, root)[1][0]


def test_a_side_file_that_contradicts_itself(tmp_path):
    root = corpora.icbhi(tmp_path)
    with (root / corpora.SPLIT_FILE).open("a") as file:
        file.write("101_1b1_Al_sc_Meditron\ttest\n")
    assert read(icbhi, root)[1] == [f"{corpora.SPLIT_FILE}:4: contradicts an earlier line about 101_1b1_Al_sc_Meditron"]


def test_identical_copies_count_once_and_different_ones_are_a_problem(tmp_path):
    root = corpora.icbhi(tmp_path)
    clean = read(icbhi, root)
    shutil.copytree(root / "ICBHI_final_database", root / "again")
    assert read(icbhi, root) == clean
    (root / "again" / "101_1b1_Al_sc_Meditron.txt").write_text("0\t1\t1\t1\n")
    assert "differs from its namesake" in read(icbhi, root)[1][0]


def test_icbhi_side_files_are_known_by_their_content(tmp_path, capsys):
    root = corpora.icbhi(tmp_path)
    clean = read(icbhi, root)
    (root / corpora.SPLIT_FILE).rename(root / "sides.txt")
    (root / "people.txt").write_text((root / corpora.DEMOGRAPHICS).read_text().replace("\n", "\tLl\n"))
    (root / corpora.DEMOGRAPHICS).unlink()
    (root / "patient_list_foldwise.txt").write_text("101 0\n102 1\n103 1\n")
    (root / "train_test_notes.txt").write_text("Ask the ward which split to use.")
    (root / "101_1b1_Al_sc_Meditron_events.txt").write_text("0.5\t0.6\tcrackle\n")
    corpora.write_noise(root / "demo.wav")
    assert read(icbhi, root) == clean
    said = capsys.readouterr().err
    assert "sides.txt as the split" in said and "1 (101_1b1_Al_sc_Meditron_events.txt)" in said and "demo.wav" in said

    (root / "swapped.txt").write_text((root / "sides.txt").read_text().replace("test", "train"))
    assert read(icbhi, root)[1] == ["swapped.txt: gives the split, as sides.txt does. Choose with --side-file"]
    (root / "ills.csv").write_text("101,URTI\n")
    recordings = icbhi.read(root, problems := Problems(), named=[root / "swapped.txt", root / "ills.csv"])
    assert not problems and {one.split for one in recordings} == {"train"}
    assert recordings[0].extra["diagnosis"] == "urti"


@pytest.mark.parametrize("name", ["ICBHI_final_database/101_1b1_Al_sc_Meditron.txt", corpora.SPLIT_FILE])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (corpora.icbhi(tmp_path) / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    (problem,) = read(icbhi, tmp_path)[1]
    assert "is a Git LFS pointer" in problem


def test_sprsound_in_plain_folders_is_train_unless_they_speak_of_a_test(tmp_path, capsys):
    root = tmp_path / "download"
    for number in range(3):
        corpora.sprsound(root, "wav", "json", f"4000_8.4_1_p1_{number}")
    cycles, problems = read(sprsound, root)
    assert not problems and [cycle["split"] for cycle in cycles] == ["train"] * 3
    assert "all recordings are train" in capsys.readouterr().err
    (root / "json").rename(root / "test_json")
    (problem,) = read(sprsound, root)[1]
    assert problem.startswith("test_json/: this folder is in no split")


LAYOUTS = {
    "present": [
        ("BioCAS2022/train2022_wav", "BioCAS2022/train2022_json"),
        ("BioCAS2022/test2022_wav", "BioCAS2022/test2022_json/inter_test_json"),
        ("BioCAS2022/test2022_wav", "BioCAS2022/test2022_json/intra_test_json"),
        ("BioCAS2023/test2023_wav", "BioCAS2023/test2023_json"),
    ],
    "by task": [
        ("Classification/train_classification_wav", "Classification/train_classification_json"),
        (
            "Classification/valid_classification_wav/2022",
            "Classification/valid_classification_json/2022/inter_test_json",
        ),
        (
            "Classification/valid_classification_wav/2022",
            "Classification/valid_classification_json/2022/intra_test_json",
        ),
        ("Classification/valid_classification_wav/2023", "Classification/valid_classification_json/2023"),
    ],
    "first": [
        ("train_wav", "train_json"),
        ("test_wav", "test_json/inter_test_json"),
        ("test_wav", "test_json/intra_test_json"),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sprsound_layouts(tmp_path, layout):
    root = tmp_path / "SPRSound-main"
    for number, folders in enumerate(LAYOUTS[layout]):
        corpora.sprsound(root, *folders, f"4000_8.4_1_p1_{number}")
    corpora.sprsound(root, "example", "example", "4000_8.4_1_p1_0")
    corpora.sprsound(root, "Detection/train_detection_wav", "Detection/train_detection_json", "4000_8.4_1_p1_0", ())
    cycles, problems = read(sprsound, tmp_path)
    assert not problems
    splits = [cycle["split"] for cycle in sorted(cycles, key=lambda cycle: cycle["key"])]
    assert splits == ["train", "test", "test-intra", "test-2023"][: len(LAYOUTS[layout])]


def test_sprsound_quirks(tmp_path):
    events = [(1500, 2500.0, "Stridor"), ("100", "900", "Wheeze+Crackle"), ("900", "1400", "coarse crackle")]
    corpora.sprsound(tmp_path, "test2025_wav", "test2025_json", "_0.3_0_p7_12", events)
    corpora.sprsound(tmp_path, "test2025_wav", "test2025_json", "4000_8.4_1_p2_13", ())
    cycles, problems = read(sprsound, tmp_path)
    assert not problems
    assert [(c["start"], c["label"], c["extra"]["type"]) for c in cycles] == [
        (0.1, "both", "wheeze+crackle"),
        (0.9, "crackle", "coarse crackle"),
        (1.5, "wheeze", "stridor"),
    ]
    first = cycles[0]
    assert (first["patient"], first["sex"], first["location"], first["extra"]["position"]) == (None, "male", None, "p7")


def test_sprsound_problems(tmp_path):
    corpora.sprsound(tmp_path, "train_wav", "train_json", "1_1_1_p1_1", [("0", "9", "Normal"), ("0", "9", "Squawk")])
    corpora.sprsound(tmp_path, "train_wav", "train_json", "1_1_1_p1_2")
    (tmp_path / "train_json" / "1_1_1_p1_2.json").write_text('{\n"event_annotation": [}')
    corpora.sprsound(tmp_path, "a/b", "a/b", "1_1_1_p1_3")
    message = "\n".join(read(sprsound, tmp_path)[1])
    assert "1_1_1_p1_1.json, event 2: unknown label 'Squawk'" in message
    assert "1_1_1_p1_2.json: Expecting value: line 2" in message
    assert "a/b/: this folder is in no split" in message


def test_icbhi_files_may_mix_tabs_and_spaces(tmp_path):
    root = corpora.icbhi(tmp_path)
    expected = [recording.describe() for recording in icbhi.read(root, Problems())]
    for path in root.rglob("*.txt"):
        separators = itertools.cycle(["   ", "\t", "\t\t", " \t", " "])
        path.write_text(re.sub("\t", lambda _, separators=separators: next(separators), path.read_text()))
    recordings = icbhi.read(root, problems := Problems())
    assert not problems and [recording.describe() for recording in recordings] == expected
