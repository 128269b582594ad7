"""One pool of DataLoader workers that makes a rank's batches, with the shard cache filled ahead of them."""

import os
import queue
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rsc_dist.models.allocator import release_freed_memory
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.batches import Batch, BatchMaker, map_tensors
from rsc_dist.stream.machine import worker_count
from rsc_dist.stream.plan import Plan
from rsc_dist.stream.windows import Windows
from shards import store
from shards.cache import ShardCache
from shards.cycles import to_samples
from shards.dataset import StoredFile
from shards.errors import Failure, UserError

FETCH_THREADS = 4
PREFETCH = 2
"""Jobs that each worker is given ahead."""
MAX_INLINE_BYTES = 65_536
"""Largest tensor that a worker sends through its pipe and not through shared memory."""
Job = int | np.ndarray | Windows
"""A step to train on, cycles to score, or windows to score."""


@dataclass
class _Work(Dataset):
    maker: BatchMaker
    plan: Plan | None
    own: slice
    few_shapes: bool
    ring: Tensor | None
    """(steps, micro-batches, examples, samples): shared memory in which the workers hand over training audio."""

    def __getitem__(self, job: Job) -> list[Batch] | Batch | Failure:
        try:
            if isinstance(job, np.ndarray):
                return self.maker.for_scoring(job)
            if isinstance(job, Windows):
                return self.maker.for_windows(job)
            return self._step(job)
        except Failure as error:
            return error  # raised in a worker, it would reach the user inside a traceback

    def _step(self, step: int) -> list[Batch]:
        assert self.plan
        batches = self.maker.for_training(self.plan.draws(step), self.own, self.plan.train.accumulation)
        if self.few_shapes:
            batches = [batch.with_few_shapes() for batch in batches]
        if self.ring is None:
            return batches
        slots = self.ring[step % len(self.ring)]
        batches = [batch._replace(audio=slot.copy_(batch.audio)) for batch, slot in zip(batches, slots, strict=True)]
        return [map_tensors(batch, _inline_small_tensor) for batch in batches]


@dataclass
class _InlineTensor:
    """Unpickles as a tensor. torch's own transfer opens a socket for each tensor to pass a file descriptor."""

    array: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self.array,)


def _inline_small_tensor(tensor: Tensor) -> Tensor | _InlineTensor:
    return tensor if tensor.is_shared() or tensor.nbytes > MAX_INLINE_BYTES else _InlineTensor(tensor.numpy())


class _Jobs:
    """A sampler that can be given new jobs, so that the same workers serve training and scoring."""

    pending: Iterable[Job] = ()

    def __iter__(self) -> Iterator[Job]:
        return iter(self.pending)


class Loader:
    """Use it as a context manager, and run one of `training` and `scoring` at a time."""

    def __init__(
        self,
        maker: BatchMaker,
        stream: StreamConfig,
        plan: Plan | None = None,
        *,
        rank: int = 0,
        world: int = 1,
        local_ranks: int = 1,
        pin: bool = False,
    ) -> None:
        """`pin` says that the batches are for a GPU."""
        self.maker, self.plan = maker, plan
        self.own = plan.rank_slice(rank, world) if plan else slice(0)
        workers = worker_count(stream, local_ranks)
        self._ring = self._new_ring(plan, workers) if plan and workers else None
        self._jobs = _Jobs()
        self._wanted: queue.SimpleQueue[StoredFile | None] = queue.SimpleQueue()
        self._pool: Any = DataLoader(
            _Work(maker, plan, self.own, few_shapes=pin or bool(plan and plan.train.compile), ring=self._ring),
            batch_size=None,
            sampler=self._jobs,
            collate_fn=unchanged,
            num_workers=workers,
            prefetch_factor=PREFETCH if workers else None,
            persistent_workers=workers > 0,
            worker_init_fn=_outlive_sigterm,
            # Any other start method imports the user's script again, and pickles the index for each worker.
            multiprocessing_context="fork" if workers else None,
            pin_memory=pin,
            generator=torch.Generator(),
        )

    def __enter__(self) -> Self:
        release_freed_memory()  # or the workers would hold on to it
        list(self._run(()))  # fork the workers now: a thread's locks must not be copied while it holds them
        for _ in range(FETCH_THREADS):
            threading.Thread(target=_fetch, args=(self._wanted, self.maker.reader.cache), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._want([])
        for _ in range(FETCH_THREADS):
            self._wanted.put(None)
        if self._pool.num_workers:  # a traceback may keep them, and Python's own SIGTERM at exit would not end them
            self._pool._iterator._shutdown_workers()
        self._pool = self._ring = None

    def training(self, steps: range) -> Iterator[list[Batch]]:
        """For each step, this rank's micro-batches."""
        assert self.plan
        lanes, before = self.plan.lanes_of(self.own), None
        batches = self._run(steps)
        for step in steps:
            windows = self.plan.windows_near(step, lanes)
            if (keys := [window.key for window in windows]) != before:
                self._want(shard for window in windows for shard in window.pieces)
                before = keys
            yield [batch._replace(audio=_own(batch.audio)) for batch in next(batches)]

    def scoring(self, what: np.ndarray | Windows, batch_size: int) -> Iterator[Batch]:
        """Every one of some cycles or windows, in order."""
        rows = what.rows if isinstance(what, Windows) else what
        chunks = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]
        shard = self.maker.catalog.shard
        shards, before = np.unique(shard[rows]), None
        batches = self._run([what.take(chunk) if isinstance(what, Windows) else what[chunk] for chunk in chunks])
        for chunk in chunks:
            if (at := np.searchsorted(shards, shard[rows[chunk].flat[0]])) != before:
                self._want(shards[at : at + 2])
                before = at
            yield next(batches)

    def _new_ring(self, plan: Plan, workers: int) -> Tensor:
        """New shared memory for each batch would cost as much as decoding it.

        There is a slot for each step that the workers can be ahead, and one for the step that is being copied out.
        """
        inputs, parts = self.maker.inputs, plan.train.accumulation
        shape = parts, (self.own.stop - self.own.start) // parts, to_samples(inputs.clip.seconds, inputs.rate)
        try:
            return torch.empty(PREFETCH * workers + 1, *shape).share_memory_()
        except RuntimeError:
            raise UserError(
                "there is too little shared memory for the loader's workers. Enlarge /dev/shm (in Docker, with "
                "--shm-size), or lower --stream.workers."
            ) from None

    def _run(self, jobs: Iterable[Job]) -> Iterator[Any]:
        self._jobs.pending = jobs
        for made in self._pool:
            if isinstance(made, Failure):
                raise made
            yield made

    def _want(self, numbers: Iterable[int]) -> None:
        """Have these shards fetched in the background, in place of those still waiting."""
        with suppress(queue.Empty):
            while True:
                self._wanted.get_nowait()
        shards = [self.maker.catalog.shards[number] for number in numbers]
        remote = [shard for shard in shards if not store.local_path(shard.url)]
        self.maker.reader.cache.keep(remote)
        for shard in remote:
            self._wanted.put(shard)


def _fetch(wanted: queue.SimpleQueue[StoredFile | None], cache: ShardCache) -> None:
    """Not a method: a daemon thread that held the last reference to a Loader would free it while Python exits."""
    while shard := wanted.get():
        with suppress(Failure):  # the worker that needs the shard tries again, and reports it
            cache.fetch(shard)


def _own(audio: Tensor) -> Tensor:
    """A copy of what lies in the ring. For a GPU, pinning has made one already."""
    return audio.clone() if audio.is_shared() else audio


def unchanged(made: object) -> object:
    return made


def _outlive_sigterm(worker: int) -> None:
    """Let its rank checkpoint first. SIGTERM comes to the process group, and from a launcher to each descendant."""
    os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, signal.SIG_DFL))
