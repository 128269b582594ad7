"""Streaming a corpus ten times the size of the cache: python -m tests.benchmarks.scale [TIMES_ICBHI ...]

It starts its own MinIO. The data are noise, in cycles of 0.1 s, with ICBHI's 55 cycles to a patient.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rsc_dist.reports.tables import Table
from rsc_dist.settings import recipe
from rsc_dist.stream.data import batch_maker, model_inputs, open_data
from rsc_dist.stream.machine import check_cache
from shards.cycles import LABELS, Cycle, Recording
from shards.errors import Problems
from shards.prepare import prepare
from tests.benchmarks.measure import disk_used, in_own_process, own_minio, peak_of
from tests.support import corpora
from tests.support.proxy import Relay

ICBHI_CYCLES, CYCLES_A_PATIENT, SHARDS, BATCH = 6898, 55, 300, 32


def write_corpus(folder, url, cycles):
    rng, recordings = np.random.default_rng(0), []
    for patient, first in enumerate(range(0, cycles, CYCLES_A_PATIENT)):
        labels = rng.choice(4, min(CYCLES_A_PATIENT, cycles - first), p=rng.dirichlet([1.0, 0.5, 0.25, 0.15]))
        corpora.write_noise(path := folder / f"{patient}.wav", len(labels) / 10)
        own = [Cycle(start=n / 10, end=(n + 1) / 10, label=LABELS[label], where="") for n, label in enumerate(labels)]
        recordings.append(Recording(name=path.stem, audio=path, where="", split="train", cycles=own, patient=path.stem))
    dataset = prepare("noise", recordings, Problems(), url, shard_mb=cycles * 800 / SHARDS / 1e6)
    return [file.size for name, file in dataset.files.items() if name.endswith(".tar")]


def open_stream(url, sizes, cache):
    from rsc_dist.stream.loader import Loader

    window = sum(sizes) / 20 - max(sizes) - 1
    stream = {"cache": cache, "cache_gb": sum(sizes) / 1e10, "window_gb": window / 1e9, "workers": 2}
    settings = {"data": url, "stream": stream, "clip.seconds": 0.5, "score.test": False}
    config = recipe.load("pcmcl-tiny", settings | {"train": {"epochs": 1, "batch_size": BATCH}, "pairs.singles": 0})
    parts = open_data(config)
    check_cache(parts.plan, 1)
    return Loader(batch_maker(config, parts, model_inputs(config, {}), {}), config.stream, parts.plan), parts


def one_epoch(url, sizes):
    """An epoch of pairs, and then validation."""
    with tempfile.TemporaryDirectory() as cache, peak_of(lambda: disk_used(cache)) as disk:
        loader, parts = open_stream(url, sizes, cache)
        with loader:
            started = time.perf_counter()
            drawn = np.array([batch.draws.anchor for (batch,) in loader.training(range(loader.plan.steps))])
            seconds = time.perf_counter() - started
            assert sum(len(batch.audio) for batch in loader.scoring(parts.scored["validation"].rows, BATCH)) > 0

    def mixing(batches):
        kinds = parts.catalog.patient, parts.catalog.label
        return [np.mean([len(set(batch)) for batch in kind[batches]]) for kind in kinds]

    shuffled = np.random.default_rng(0).permutation(drawn.ravel()).reshape(drawn.shape)
    return seconds / drawn.size, disk[0], mixing(drawn), mixing(shuffled)


def resume_seconds(url, sizes):
    """From opening the data set to the first batch, with an empty cache, 5% and 95% into an epoch."""
    found = {0.05: [], 0.95: []}
    for share in [*found] * 3:
        with tempfile.TemporaryDirectory() as cache:
            started = time.perf_counter()
            with open_stream(url, sizes, cache)[0] as loader:
                next(loader.training(range(int(share * loader.plan.steps), loader.plan.steps)))
                found[share].append(time.perf_counter() - started)
            time.sleep(1)  # for the fetches that were under way
    return [np.median(times) for times in found.values()]


def measure(times, minio, folder):
    url = f"s3://scale/{times}"
    sizes, _ = in_own_process(write_corpus, folder / str(times), url, times * ICBHI_CYCLES)
    with Relay(minio.endpoint) as relay:
        (seconds, disk, ours, shuffled), memory = in_own_process(one_epoch, url, sizes, env=relay.env)
        fetches = sum(request.startswith("GET") and request.endswith(".tar") for request in relay.requests)
    (early, late), _ = in_own_process(resume_seconds, url, sizes)
    return {
        "cycles": times * ICBHI_CYCLES,
        "data, MB": sum(sizes) / 1e6,
        "cache limit, MB": sum(sizes) / 1e7,
        "most in the cache, MB": disk / 1e6,
        "fetches a shard, with validation": fetches / len(sizes),
        "ms a pair": 1000 * seconds,
        "peak memory with workers, MB": memory / 1e6,
        "resume early, s": early,
        "resume late, s": late,
        "patients in a batch": ours[0],
        "  under a global shuffle": shuffled[0],
        "labels in a batch": ours[1],
        "  under a global shuffle ": shuffled[1],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, own_minio(Path(scratch)) as server:
        found = {f"{times}x": measure(int(times), server, Path(scratch)) for times in sys.argv[1:] or (10, 100)}
    columns = list(found.values())
    print(Table(["", *found], [[name, *(column[name] for column in columns)] for name in columns[0]]).markdown())
