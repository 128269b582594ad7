"""Tables in users' own words, file names in place of a table, and patients."""

import pytest

from shards.corpora import table
from shards.corpora.fields import patient_key
from shards.corpora.mapping import Mapping
from shards.corpora.names import NamePattern
from shards.cycles import LABELS
from shards.dataset import Dataset
from shards.errors import Problems, UserError
from tests.support import corpora
from tests.support.commands import refused, rsc


def listed(folder, text, *audio):
    for name in audio:
        corpora.write_noise(folder / name, 0.5)
    (folder / "t.csv").write_text(text)
    return folder / "t.csv"


def read(source, **options):
    recordings = table.read(source, problems := Problems(), **options)
    problems.raise_any()
    return recordings


def stored(url):
    return {row["recording"]: row for row in Dataset.open(str(url)).recording_index().to_pylist()}


def test_a_column_named_type_stays_the_users(tmp_path):
    source = listed(tmp_path, "audio,patient,label,Type\na.wav,1,crackles,ward\nb.wav,2,wheezes,\n", "a.wav", "b.wav")
    rsc("prepare", "table", source, tmp_path / "data")
    dataset = Dataset.open(str(tmp_path / "data"))
    for index in dataset.index(), dataset.recording_index():
        assert {row["recording"]: row["extra"] for row in index.to_pylist()} == {"a": [("type", "ward")], "b": []}


def test_the_printed_mapping_can_be_filled_in(tmp_path):
    text = "Rec #,MRN,Class,Finding,Name\na.wav,1,A,No,Ann\nb.wav,2,B,E W: loud,Bo\ngone.wav,3,B,Rub,Cy\n"
    source, file = listed(tmp_path, text, "a.wav", "b.wav"), tmp_path / "mapping.yaml"
    words = "prepare", "table", source, tmp_path / "data"
    message = refused(*words)
    assert "these columns: audio, patient" in message
    filled = message[message.index("\ncolumns:") :].replace("Class: label", "Class:")
    for theirs, ours in {'"Rec #"': "audio", "MRN": "patient", "Finding": "label", "Name": "skip"}.items():
        filled = filled.replace(f"{theirs}:", f"{theirs}: {ours}")
    file.write_text(filled)

    message = refused(*words, "--mapping", file, "--label", "rub=skip")
    filled += message[message.index("\nlabels:") :].replace("no:", "no: normal").replace('loud":', 'loud": wheeze')
    file.write_text(filled)
    said = rsc(*words, "--mapping", file, "--label", "rub=skip").err
    assert "left out by their label: rub (1)" in said and "e w: loud as wheeze (1)" in said
    found = [(row["patient"], row["label"], dict(row["extra"])) for _, row in sorted(stored(tmp_path / "data").items())]
    assert found == [
        ("1", "normal", {"other_class": "A", "type": "no"}),
        ("2", "wheeze", {"other_class": "B", "type": "e w: loud"}),
    ]


@pytest.mark.parametrize(
    ("columns", "labels", "saved", "expected"),
    [
        (["patient=MRN"], [], None, "Put your own word first"),
        ([], ["N"], None, "must be YOURS=OURS"),
        ([], ["c=crackle", "C=normal"], None, "mapped twice"),
        ([], [], "label:\n  N: normal", "may have the sections"),
        ([], [], "labels:\n  N: [normal]", "may have the sections"),
        ([], [], "labels:\n  N: normal\n  n: wheeze", "mapped twice"),
        ([], [], "labels:\n  N: normal\n  N: wheeze", "mapped twice"),
        ([], [], "labels:\n\tN: normal", "is not YAML"),
    ],
)
def test_a_faulty_mapping(tmp_path, columns, labels, saved, expected):
    (tmp_path / "m.yaml").write_text(saved or "labels:")
    with pytest.raises(UserError, match=expected):
        Mapping.load(tmp_path / "m.yaml", columns, labels)


def test_columns_of_0_and_1(tmp_path):
    text = "file,patient,Crackles,Wheezes,Rhonchi\na,1,0,0,0\nb,2,1.0,no,0\nc,3,0,0,TRUE\nd,4,1,1,0\n"
    recordings = read(listed(tmp_path, text, "a.wav", "b.flac", "wav/c.WAV", "d.wav"))
    assert [(one.label, one.extra) for one in recordings] == [(label, {}) for label in LABELS]
    assert recordings[2].source_label == "rhonchi"
    with pytest.raises(UserError, match=r"t\.csv:2: unknown label: wheezes is ''"):
        read(listed(tmp_path, text.replace("a,1,0,0", "a,1,0,")))
    with pytest.raises(UserError, match=r"'a' may be 'a\.flac' or 'a\.wav'"):
        read(listed(tmp_path, text, "a.flac"))


def test_a_patient_that_is_only_in_the_file_name(tmp_path, capsys):
    source = listed(tmp_path, "file,label\n07_Pl_1.wav,normal\n", "07_Pl_1.wav", "08_Pl_1.wav")
    with pytest.raises(UserError, match="give --names"):
        read(source)
    (one,) = read(source, names=NamePattern("{patient}_{location}_*.wav"))
    assert (one.patient, one.location) == ("07", "left posterior")
    assert "t.csv does not list, left out: 1 (08_Pl_1.wav)" in capsys.readouterr().err
    with pytest.raises(UserError, match="'07_Pl_1' does not fit"):
        read(source, names=NamePattern("{patient}-*"))


def test_a_folder_for_each_class(tmp_path):
    for name in ("Healthy/p1 a", "Wheezes/p2 b c", "Noise/p3 d"):
        corpora.write_noise(tmp_path / "in" / f"{name}.wav", 0.5)
    options = "--names", "{label}/{patient} *", "--label", "healthy=normal", "--label", "noise=skip", "--site", "Porto"
    assert "noise (1)" in rsc("prepare", "table", tmp_path / "in", tmp_path / "data", *options).err
    rows = stored(tmp_path / "data").values()
    found = sorted((row["patient"], row["label"], dict(row["extra"])["site"]) for row in rows)
    assert found == [("p1", "normal", "Porto"), ("p2", "wheeze", "Porto")]


@pytest.mark.parametrize("pattern", ["{patient}{label}", "{patient_{label}", "*", "{patient}_{subject}", "{label}/*"])
def test_a_faulty_pattern(tmp_path, pattern):
    assert "--names" in refused("prepare", "table", tmp_path, tmp_path / "data", "--names", pattern)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Zo\u00eb", "Zoe\u0308"),
        ("P 7", "P\u00a07"),
        ("P7", "p 7\u200b"),
        ("7", "7.0"),
        ("7", "\uff17"),
        ("a-1", "a\u20131"),
    ],
)
def test_two_spellings_of_an_id_are_refused(tmp_path, one, other):
    assert patient_key(one) == patient_key(other)
    with pytest.raises(UserError, match="Use one spelling"):
        read(listed(tmp_path, f"audio,patient,label\na.wav,{one},normal\nb.wav,{other},normal", "a.wav", "b.wav"))


def test_ids_that_stay_apart():
    assert len(set(map(patient_key, ["7", "007", "70", "7.1", "7.10", "P7", "Zoe", "Zo\u00eb"]))) == 8


def test_one_id_at_two_sites_stays_in_one_split(tmp_path, capsys):
    text = "audio,patient,label,site\na.wav,1,normal,North\nb.wav,1,wheeze,South\n"
    recordings = read(listed(tmp_path, text, "a.wav", "b.wav"), test_share=0.5)
    assert [one.extra["site"] for one in recordings] == ["North", "South"]
    assert recordings[0].split == recordings[1].split and "several sites" in capsys.readouterr().err
    with pytest.raises(UserError, match="the site is 'South', but --site is 'north'"):
        read(tmp_path / "t.csv", site="north")
    text = text.replace("site", "site,split").replace("North", "North,train").replace("South", "South,test")
    with pytest.raises(UserError, match="give them different ids"):
        read(listed(tmp_path, text))


def test_added_recordings_move_no_patient(tmp_path):
    def month(rows, header="audio,patient,label"):
        text = "\n".join([header, *(f"{name}.wav,{rest},normal" for name, rest in rows.items())])
        return "prepare", "table", listed(tmp_path, text, *(f"{name}.wav" for name in rows)), tmp_path / "data"

    rows = {f"a{number}": f"P{number}" for number in range(10)}
    rsc(*month(rows))
    before = {row["patient"]: row["split"] for row in stored(tmp_path / "data").values()}
    rsc(*month({f"b{number}": f"p {number}" for number in range(10)}), "--add", "--seed", 5)
    for number in range(10, 15):  # the grown table, with one new patient at a time
        rsc(*month(rows := rows | {f"a{number}": f"P{number}"}), "--add")
    after = stored(tmp_path / "data")
    sides = {(row["patient"], row["split"]) for row in after.values()}
    assert len(after) == 25 and len(sides) == 15 and sides >= set(before.items())
    assert sum(split == "test" for _, split in sides) == 3

    moved = "test" if before["P0"] == "train" else "train"
    message = refused(*month({"c": f"P0,{moved}"}, "audio,patient,split,label"), "--add")
    assert f"P0 is in {moved}, but the data set has {before['P0']}" in message
