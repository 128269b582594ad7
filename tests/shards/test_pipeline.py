import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import ChainDataset, DataLoader

from shards.dataset import INDEX, RECORDING_INDEX, Dataset, from_parquet, sha256, to_parquet
from shards.errors import UserError
from shards.pipeline import open_webdataset
from tests.shards.made import RATE, noise, prepared, recording
from tests.support.commands import Process, refused
from tests.support.servers import ROOT, free_port


@pytest.fixture
def source(tmp_path):
    splits = {"a": "train", "b": "train", "c": "train", "d": "train", "e": "test", "f": "test-intra"}
    return [
        recording(tmp_path, name, noise(seed), ("normal", "wheeze"), split=split, extra={"ward": "3"})
        for seed, (name, split) in enumerate(splits.items())
    ]


def keys(samples):
    return [sample["__key__"] for sample in samples]


def test_samples_come_decoded_with_their_metadata(source, tmp_path):
    url = prepared(tmp_path / "data", source).url
    first, second = open_webdataset(url, "test")
    assert (first["__key__"], second["rate"], second["metadata"]["label"]) == ("e_000", RATE, "wheeze")
    assert np.array_equal(second["audio"], noise(4)[RATE // 2 : RATE] / 2**15)
    (whole,) = pickle.loads(pickle.dumps(open_webdataset(url, "test", recordings=True)))
    assert np.array_equal(whole["audio"], noise(4) / 2**15) and len(whole["metadata"]["events"]) == 2
    with pytest.raises(UserError, match="It has: test, test-intra, train"):
        open_webdataset(url, "val")


def test_ranks_and_workers_share_a_data_set_on_s3(source, bucket, monkeypatch):
    prepared(bucket, source)
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        seen.append(keys(DataLoader(open_webdataset(bucket, shuffle=4), batch_size=None, num_workers=2)))
    assert len(seen[0]) == len(seen[1])
    assert sorted(seen[0] + seen[1]) == [f"{name}_00{number}" for name in "abcd" for number in (0, 1)]


def get_key(sample):
    return sample["__key__"]


def get_train_keys(url):
    return sorted(row["key"] for row in Dataset.open(url).index().to_pylist() if row["split"] == "train")


def set_rank(monkeypatch, rank, world_size):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(world_size))


def test_more_ranks_than_shards_get_equal_partitions(data, monkeypatch):
    world_size = 23
    assert len(Dataset.open(data).files) < world_size
    keys_by_rank = []
    for rank in range(world_size):
        set_rank(monkeypatch, rank, world_size)
        keys_by_rank.append(keys(open_webdataset(data, shuffle=5)))
    assert {len(rank_keys) for rank_keys in keys_by_rank} == {10, 11}
    assert sorted(key for rank_keys in keys_by_rank for key in rank_keys) == get_train_keys(data)

    set_rank(monkeypatch, 0, 241)
    with pytest.raises(UserError, match="240 samples for 241 ranks"):
        list(open_webdataset(data))


@pytest.mark.parametrize(
    ("is_wrapped", "loader_options"),
    [
        (False, {}),
        (True, {}),
        (False, {"num_workers": 2, "multiprocessing_context": "fork"}),
        (False, {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True}),
    ],
)
def test_accelerate_gives_each_shuffled_sample_to_one_rank(data, monkeypatch, is_wrapped, loader_options):
    epochs = [[], []]
    for rank in range(2):
        set_rank(monkeypatch, rank, 2)
        dataset = open_webdataset(data, shuffle=20).map(get_key)
        loader = DataLoader(ChainDataset([dataset]) if is_wrapped else dataset, batch_size=3, **loader_options)
        loader = prepare_data_loader(loader, num_processes=2, process_index=rank, dispatch_batches=False)
        for epoch_keys in epochs:
            epoch_keys += [key for batch in loader for key in batch]
    assert sorted(epochs[0]) == sorted(epochs[1]) == get_train_keys(data)
    assert epochs[0] != epochs[1]


DISPATCH_SCRIPT = """
import sys

from accelerate import Accelerator
from torch.utils.data import DataLoader

from shards.pipeline import open_webdataset


def encode_key(sample):
    return int(sample["__key__"].replace("_", ""))


if __name__ == "__main__":
    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    dataset = open_webdataset(sys.argv[1], shuffle=20).map(encode_key)
    loader = accelerator.prepare(DataLoader(dataset, 4, num_workers=1, multiprocessing_context="forkserver"))
    keys = [key for batch in loader for key in accelerator.gather(batch).tolist()]
    accelerator.print(f"sample_count={len(keys)} distinct_count={len(set(keys))}")
    accelerator.end_training()
"""


def test_accelerate_dispatches_every_sample_of_a_forkserver_worker(data, tmp_path):
    """By default `prepare` iterates on rank 0 alone, and the worker's call stack has no frame of Accelerate."""
    script = tmp_path / "dispatch.py"
    script.write_text(DISPATCH_SCRIPT)
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    with (
        Process(sys.executable, script, data, env=rendezvous | {"RANK": "0", "LOCAL_RANK": "0"}) as first,
        Process(sys.executable, script, data, env=rendezvous | {"RANK": "1", "LOCAL_RANK": "1"}),
    ):
        assert "sample_count=240 distinct_count=240" in first.finish()


def test_the_manuals_loader_runs_as_a_script(data, tmp_path):
    manual = (ROOT / "docs" / "formats.md").read_text()
    script = tmp_path / "example.py"
    code = re.search(r"```python\n(from torch.utils.data.*?)```", manual, re.DOTALL)[1]
    script.write_text(code.replace("demo/data", data) + '        print(sample["__key__"])\n')
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert sorted(process.stdout.split()) == get_train_keys(data), process.stderr


def test_only_shuffling_changes_the_order_between_epochs(source, tmp_path):
    url = prepared(tmp_path / "data", source).url
    for shuffle, varies in ((0, False), (8, True)):
        pipeline = open_webdataset(url, shuffle=shuffle)
        assert (len({tuple(keys(pipeline)) for _ in range(5)}) > 1) == varies


def test_a_shard_cut_between_samples_is_an_error(source, tmp_path):
    url = prepared(tmp_path / "data", source).url
    (tmp_path / "data" / "test-000000.tar").write_bytes(bytes(1024))
    with pytest.raises(UserError, match="truncated"):
        list(open_webdataset(url, "test"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (INDEX, lambda rows: rows[0].update(label="both"), "e_000 differs in its label"),
        (INDEX, lambda rows: rows[0].update(offset=0), "e_000 differs in its offset"),
        (INDEX, lambda rows: rows[0].update(crc32=0), "e_000 differs in its audio"),
        (INDEX, lambda rows: rows.pop(1), "it has e_001 out of place"),
        (INDEX, lambda rows: rows.insert(2, rows[1] | {"key": "e_002"}), "it lacks e_002"),
        (INDEX, lambda rows: rows.reverse(), "the shards or their order"),
        (RECORDING_INDEX, lambda rows: rows[0].update(events=[]), "e differs in its events"),
    ],
)
def test_verify_finds_a_wrong_index_whose_digest_is_right(source, tmp_path, name, change, message):
    prepared(data := tmp_path / "data", source)
    index, manifest = from_parquet((data / name).read_bytes()), Dataset.open(str(data)).manifest
    change(rows := index.to_pylist())
    (data / name).write_bytes(content := to_parquet(pa.Table.from_pylist(rows, index.schema)))
    section = manifest if name == INDEX else manifest["recordings"]
    section["files"][name] |= {"bytes": len(content), "sha256": sha256(content)}
    (data / "manifest.json").write_text(json.dumps(manifest))
    assert message in refused("verify", data)
