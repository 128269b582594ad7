import json

from tests.shards.made import noise, prepared, recording
from tests.support.commands import rsc


def test_inspect_summarises_shared_patients_in_one_row_per_combination_of_splits(tmp_path):
    patients_by_split = {"train": range(8), "test-intra": range(6), "test": [7, 8]}
    visits = [(split, patient) for split, patients in patients_by_split.items() for patient in patients]
    recordings = [
        recording(tmp_path, f"r{index}", noise(index), split=split, patient=f"id{patient}")
        for index, (split, patient) in enumerate(visits)
    ]
    prepared(tmp_path / "data", recordings, corpus="sprsound", shard_mb=1)
    lines = [" ".join(line.split()) for line in rsc("inspect", tmp_path / "data").out.splitlines()]
    assert [line for line in lines if " id" in line][1:] == [
        "test, train id7 1",
        "test-intra, train id0, id1, id2, ... 6",
    ]
    assert len(json.loads(rsc("inspect", tmp_path / "data", "--json").out)["shared_patients"]) == 7
