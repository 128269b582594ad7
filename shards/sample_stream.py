"""Partition the samples of tar shards across ranks and DataLoader workers, as a `webdataset` pipeline."""

import random
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.context import get_spawning_popen
from typing import Any

import webdataset
from webdataset.utils import pytorch_worker_info

from shards.errors import require

Sample = dict[str, Any]


@dataclass
class SampleSource:
    """The first stage of the pipeline. Each call returns one epoch of the calling worker's samples."""

    sample_counts: dict[str, int]
    """By shard name, in stored order."""
    read_shard: Callable[[str], Iterator[Sample]]
    shuffle_buffer_size: int
    epoch: int = 0
    parent_uses_accelerate: bool = False
    parent_rank: int = 0
    parent_world_size: int = 1

    def __getstate__(self) -> dict[str, Any]:
        """Pass on what a forkserver or spawn worker cannot detect: its parent's call stack and process group."""
        if get_spawning_popen() is None:
            return vars(self)
        rank, world_size = self._get_rank()
        return vars(self) | {
            "parent_uses_accelerate": self._uses_accelerate(),
            "parent_rank": rank,
            "parent_world_size": world_size,
        }

    def __call__(self) -> Iterator[Sample]:
        # Accelerate partitions the stream by position, so every rank must produce all of it, in the same order.
        uses_accelerate = self._uses_accelerate()
        rank, world_size = (0, 1) if uses_accelerate else self._get_rank()
        worker_index, worker_count = pytorch_worker_info()[2:]
        rng = random.Random(f"{self.epoch}/{worker_index}" if uses_accelerate else None)
        self.epoch += 1  # a persistent worker never receives set_epoch

        sample_count = sum(self.sample_counts.values())
        require(
            sample_count >= world_size,
            f"the split has {sample_count} samples for {world_size} ranks, so a rank would get none. Use fewer ranks.",
        )
        rank_indices = _partition_range(range(sample_count), rank, world_size)
        segments = self._locate_segments(_partition_range(rank_indices, worker_index, worker_count))
        if self.shuffle_buffer_size:
            rng.shuffle(segments)
        samples = (sample for name, start, stop in segments for sample in islice(self.read_shard(name), start, stop))
        return webdataset.shuffle(self.shuffle_buffer_size, rng=rng)(samples) if self.shuffle_buffer_size else samples

    def _locate_segments(self, indices: range) -> list[tuple[str, int, int]]:
        """Return the name of each shard that overlaps `indices`, with the start and stop indices within it."""
        segments = []
        offset = 0
        for name, sample_count in self.sample_counts.items():
            start = max(indices.start - offset, 0)
            stop = min(indices.stop - offset, sample_count)
            if start < stop:
                segments.append((name, start, stop))
            offset += sample_count
        return segments

    def _get_rank(self) -> tuple[int, int]:
        """Return the rank and the world size."""
        return (self.parent_rank, self.parent_world_size) if self.parent_world_size > 1 else pytorch_worker_info()[:2]

    def _uses_accelerate(self) -> bool:
        """Detect a loader from `Accelerator.prepare`.

        Accelerate has no interface that tells a data set so. The call stack does, through any wrapper of the data set.
        """
        modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
        return self.parent_uses_accelerate or "accelerate.data_loader" in modules


class SamplePipeline(webdataset.FluidWrapper):
    """A pipeline whose first stage is a SampleSource."""

    def set_epoch(self, epoch: int) -> None:
        """Set the shuffle seed that all ranks share under Accelerate, which calls this before each epoch."""
        self.stage(0).epoch = epoch


def _partition_range(indices: range, part_index: int, part_count: int) -> range:
    """Return one of `part_count` contiguous parts, whose lengths differ by at most 1."""
    return indices[len(indices) * part_index // part_count : len(indices) * (part_index + 1) // part_count]
