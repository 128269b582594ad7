import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from rsc_dist.scoring import shortcuts
from rsc_dist.stream.catalog import Catalog
from shards.cycles import LABELS
from shards.dataset import SCHEMA
from tests.scoring.clinic import prepare, train, visits
from tests.support.commands import rsc
from tests.support.corpora import Indexed


def found_in(labels, cycles=10, **columns):
    """Every argument has a value for each patient."""
    fixed = {"split": "train", "shard": "a.tar", **dict.fromkeys(("offset", "size", "crc32", "frames", "rate"), 1)}
    rows = [
        fixed | {"patient": str(at), "label": LABELS[label], "extra": {k: str(one[at]) for k, one in columns.items()}}
        for at, label in enumerate(labels)
    ]
    manifest = {"corpus": "table", "files": {"a.tar": {"bytes": 1, "sha256": ""}}}
    catalog = Catalog([Indexed("nowhere", manifest, pa.Table.from_pylist(rows * cycles, SCHEMA))])
    return {one.column: one for one in shortcuts.find_shortcuts(catalog, catalog.rows("train", [0]))}


def test_a_ward_scores_what_it_should_and_a_patients_own_number_nothing():
    """Four in five patients are in the ward of their kind. A bed is one patient's, so it predicts only within folds."""
    labels = np.arange(200) % 2
    ward = np.where(np.arange(200) % 5, labels, 1 - labels)
    found = found_in(labels, ward=ward, bed=[f"bed {at}" for at in range(200)], type=labels, hospital=[1] * 200)
    assert list(found) == ["ward", "bed", shortcuts.ALL_COLUMNS]
    assert (found["ward"].score, found["ward"].auroc) == (80, pytest.approx(0.8, abs=0.07)) and found["ward"].is_suspect
    assert (found["bed"].score, found["bed"].auroc, found["bed"].is_suspect) == (50, 0.5, False)


def test_a_ward_of_the_ill_is_suspect_though_it_cannot_tell_their_sounds_apart():
    labels = np.tile([0, 0, 0, 1, 2, 3], 30)
    (ward,) = found_in(labels, ward=np.where(np.arange(180) % 5, labels > 0, labels == 0)).values()
    assert ward.score < 55 and ward.is_suspect
    assert ward.binary_score == 80
    assert "'ward' with a score of 80.0 for normal against abnormal" in shortcuts.describe_shortcuts([ward])


def test_numbers_are_compared_by_size():
    weights = np.random.default_rng(0).uniform(40, 100, 200)
    assert found_in((weights > 70).astype(int), weight=weights)["weight"].score > 85


def test_columns_of_chance_are_rarely_suspect():
    rng = np.random.default_rng(0)
    found = found_in(rng.integers(2, size=40), **{f"c{at}": rng.integers(2 + at % 4, size=40) for at in range(60)})
    assert len(found) == 61 and sum(one.is_suspect for one in found.values()) <= 3


def test_a_large_data_set_is_sampled(monkeypatch):
    read, sizes, labels = shortcuts._index_rows, [], np.arange(3000) % 2
    monkeypatch.setattr(shortcuts, "MOST_ROWS", 1500)
    monkeypatch.setattr(shortcuts, "_index_rows", lambda *given: sizes.append(len(given[1])) or read(*given))
    assert found_in(labels, cycles=2, ward=labels)["ward"].score == 100 and sizes == [1500]


@pytest.mark.parametrize("labels", [[0] * 10, [0] * 9 + [1], [0]])
def test_too_few_patients_of_a_kind_give_no_figure(labels):
    assert found_in(labels, ward=labels) == {}


def test_inspect_and_training_name_the_ward(tmp_path):
    rows = visits(range(15), labels=["normal"] * 2, ward="day") + visits(range(15, 30), labels=["both"] * 2, ward="icu")
    data = prepare(tmp_path / "data", rows)
    ((ward,),) = json.loads(rsc("inspect", data, "--json").out)["shortcuts"].values()
    assert (ward["column"], ward["score"], ward["auroc"]) == ("ward", 100, 1)
    line = "The metadata alone predicts the label: 'ward' with a score of 100.0"
    assert line in train(tmp_path / "run", data).err

    script = f"import sys, rsc_dist.cli as cli; cli.main(['inspect', {str(data)!r}]); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert line in out and not {"torch", "sklearn", "scipy"} & set(out.split())
