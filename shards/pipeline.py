"""A data set as a stock `webdataset` pipeline. That library imports torch, so it is imported only when needed."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shards.audio import decode
from shards.dataset import Dataset, StoredFile
from shards.errors import require

if TYPE_CHECKING:
    import webdataset

Sample = dict[str, Any]


def open_webdataset(
    url: str, split: str = "train", recordings: bool = False, shuffle: int = 0
) -> "webdataset.FluidWrapper":
    """The cycles of a split, or its whole `recordings`, from a data set at a path or any fsspec URL.

    Each sample has `__key__`, `audio` (mono float32), `rate` and `metadata`. The samples are partitioned evenly across
    ranks and DataLoader workers. In a loader from `Accelerator.prepare`, Accelerate partitions them across ranks. With
    `shuffle` above 0, the shards come in a new order in each epoch, and the samples pass through a buffer of that size.
    """
    from shards.sample_stream import SamplePipeline, SampleSource

    dataset = Dataset.open(url)
    index = dataset.recording_index() if recordings else dataset.index()
    files = dataset.recording_files if recordings else dataset.files
    shards = index.group_by(["split", "shard"], use_threads=False).aggregate([([], "count_all")]).sort_by("shard")
    sample_counts = {shard["shard"]: shard["count_all"] for shard in shards.to_pylist() if shard["split"] == split}
    splits = sorted(set(shards["split"].to_pylist()))
    require(splits, f"{url} has whole recordings and no cycles. Give recordings=True.")
    require(sample_counts, f"{url} has no split {split}. It has: {', '.join(splits)}.")
    return SamplePipeline(SampleSource(sample_counts, partial(_read_shard, files), shuffle)).map(_decoded)


def samples_of(path: Path) -> Iterator[Sample]:
    """The undecoded samples of one tar."""
    from webdataset.tariterators import group_by_keys, tar_file_expander

    with path.open("rb") as stream:
        yield from group_by_keys(tar_file_expander([{"url": path.name, "stream": stream}]))


def audio_bytes(sample: Sample) -> bytes:
    return sample["flac"] if "flac" in sample else sample["wav"]


def _read_shard(files: dict[str, StoredFile], name: str) -> Iterator[Sample]:
    """Replace webdataset's opener, which supports no fsspec URLs and verifies no digests."""
    with files[name].on_disk() as path:
        yield from samples_of(path)


def _decoded(sample: Sample) -> Sample:
    samples, rate = decode(audio_bytes(sample))
    return {"__key__": sample["__key__"], "audio": samples, "rate": rate, "metadata": json.loads(sample["json"])}
