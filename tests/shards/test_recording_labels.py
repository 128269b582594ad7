"""What each reader says of a whole recording."""

import json

from shards.corpora import kauh, sprsound, table
from shards.errors import Problems
from tests.support import corpora


def test_sprsound_recordings_have_their_own_label(tmp_path):
    kinds = ["Normal", "DAS", "CAS", "CAS & DAS", "Poor Quality"]
    for number, kind in enumerate(kinds):
        corpora.write_noise(tmp_path / "train_wav" / f"1_2.0_0_p1_{number}.wav", 0.1)
        annotation = {"record_annotation": kind, "event_annotation": []}
        (tmp_path / "train_wav" / f"1_2.0_0_p1_{number}.json").write_text(json.dumps(annotation))
    recordings = sprsound.read(tmp_path, problems := Problems())
    assert not problems
    assert [one.label for one in recordings] == ["normal", "crackle", "wheeze", "both", "poor quality"]
    assert [one.source_label for one in recordings] == [kind.lower() for kind in kinds]


def test_a_row_with_no_times_labels_its_recording(tmp_path):
    for name, seconds in {"whole": 2, "poor": 2, "long": 601, "mixed": 2, "timed": 2}.items():
        corpora.write_noise(tmp_path / f"{name}.wav", seconds, rate=100)
    (tmp_path / "list.csv").write_text(
        "audio,patient,label,start,end,ward\n"
        "whole.wav,1,Fine Crackles,,,a\npoor.wav,2,Poor quality,,,b\nlong.wav,3,normal,,,c\n"
        "mixed.wav,4,rhonchi,0,1,\nmixed.wav,4,wheeze,,,d\ntimed.wav,5,normal,0,1,e\n"
    )
    recordings = table.read(tmp_path / "list.csv", problems := Problems())
    assert not problems
    assert [(r.label, r.source_label, r.timed, r.extra["ward"]) for r in recordings] == [
        ("crackle", "fine crackles", False, "a"),
        ("poor quality", "poor quality", False, "b"),
        ("normal", "normal", False, "c"),
        ("wheeze", "wheeze", True, "d"),
        (None, None, True, "e"),
    ]
    cycles = [[(cycle.end, cycle.source_label) for cycle in one.cycles] for one in recordings]
    assert cycles == [[(2, "fine crackles")], [], [], [(1, "rhonchi")], [(1, "normal")]]


def test_kauh_names(tmp_path, capsys):
    for name in ("BP7_COPD ,I C E W,A R L ,63,m", "EP7_COPD,I E W,P,63,M", "BP8_BRON,Bronchial,P L U,20,F", "odd"):
        corpora.write_noise(tmp_path / f"{name}.wav", 0.1)
    both, wheeze = kauh.read(tmp_path, problems := Problems())
    assert (both.label, both.patient, both.age, both.sex, both.location) == ("both", "7", 63, "male", "right anterior")
    assert (both.extra["filter"], both.extra["diagnosis"], both.split, both.cycles) == ("bell", "copd", "test", [])
    assert (wheeze.label, wheeze.source_label, wheeze.patient, wheeze.location) == ("wheeze", "i e w", "7", None)
    assert len(problems) == 1 and problems[0].startswith("odd.wav: is not named like")
    assert "only sound is bronchial, which is none of the classes: 1" in capsys.readouterr().err
