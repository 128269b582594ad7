"""A large catalog lies in the cache, once a node. Here every catalog counts as large."""

import os
import pickle
from pathlib import Path

import numpy as np
import psutil
import pytest

from rsc_dist.stream import catalog
from rsc_dist.stream.catalog import Catalog
from shards.cache import ShardCache
from shards.dataset import Dataset
from shards.errors import UserError
from tests.support import corpora
from tests.support.commands import rsc

ARRAYS = "source is_recording shard offset size crc32 start end seconds parent is_timed patient label audio_id"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "LARGE_INDEX_BYTES", 0)
    return ShardCache(tmp_path / "cache", 10**9)


@pytest.fixture(scope="module")
def datasets(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("icbhi")
    rsc("prepare", "icbhi", corpora.icbhi(folder / "source"), folder / "data")
    return [Dataset.open(data), Dataset.open(str(folder / "data"))]


def content(one):
    rows = range(len(one.label))
    by_row = [(one.metadata(r), one.patient_name(r), one.column("recording").at(r), [*one.events_of(r)]) for r in rows]
    return [getattr(one, name).tolist() for name in ARRAYS.split()], by_row, one.key.to_pylist(), one.qualified_ids


def test_a_catalog_says_what_the_indexes_say(datasets):
    found = Catalog(datasets)
    stored = [
        row for read in (Dataset.index, Dataset.recording_index) for one in datasets for row in read(one).to_pylist()
    ]
    assert found.key.to_pylist() == [row["key"] for row in stored]
    for at, row in enumerate(stored):
        assert all(getattr(found, name)[at] == row[name] for name in ("offset", "size", "crc32", "start", "end"))
        assert all(found.column(name).at(at) == row[name] for name in ("patient", "split", "label", "sex", "device"))
        assert found.column("bmi").at(at) == dict(row["extra"]).get("bmi")
        assert found.shards[found.shard[at]].url.endswith(row["shard"])
        assert stored[found.parent[at]]["recording"] == row["recording"]
        assert [stored[cycle]["start"] for cycle in found.events_of(at)] == [e["start"] for e in row.get("events", [])]


def test_a_second_rank_maps_the_first_ones_arrays_and_reads_no_index(datasets, cache, monkeypatch):
    expected = content(Catalog(datasets))
    assert content(Catalog(datasets, cache)) == expected
    monkeypatch.delattr(Dataset, "read_index")
    second = Catalog(datasets, cache)
    assert content(second) == expected == content(pickle.loads(pickle.dumps(second)))

    arrays = [*(getattr(second, name) for name in ARRAYS.split()[:-1]), second.shared(np.arange(5))]
    maps = [one.addr.split("-") for one in psutil.Process().memory_maps(False) if Path(one.path).parent == cache.folder]
    for array in arrays:
        assert any(int(start, 16) <= array.ctypes.data < int(stop, 16) for start, stop in maps)


def test_other_data_or_another_order_of_it_has_its_own_arrays(datasets, cache):
    for some in (datasets, datasets[::-1], datasets[1:]):
        assert content(Catalog(some, cache)) == content(Catalog(some))


def test_a_file_that_is_cut_short_is_built_again_and_an_old_one_is_removed(datasets, cache):
    Catalog(datasets[1:], cache)
    old = set(cache.folder.glob("*.arrow"))
    for path in old:
        os.utime(path, (0, 0))
    Catalog(datasets, cache)
    for path in (new := set(cache.folder.glob("*.arrow"))):
        os.truncate(path, path.stat().st_size // 2)
    assert new and old and not new & old
    assert content(Catalog(datasets, cache)) == content(Catalog(datasets))


def test_a_cache_that_cannot_be_written_is_the_users_to_mend(datasets, cache):
    cache.folder.touch()
    with pytest.raises(UserError, match=r"move the cache with --stream\.cache"):
        Catalog(datasets, cache)
