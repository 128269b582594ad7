"""The memory that a node's ranks spend on a large index: python -m tests.benchmarks.index [--rows N]

The index is generated, with SPRSound's columns and ICBHI's 7.5 cycles a recording. There is no audio behind it.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rsc_dist.models.allocator import release_freed_memory
from rsc_dist.reports.tables import Table
from rsc_dist.settings import recipe
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import open_data
from rsc_dist.stream.machine import open_cache
from shards import dataset
from shards.cycles import LABELS
from tests.benchmarks.measure import disk_used, in_own_process

RECORDINGS_A_SHARD, RECORDINGS_A_PATIENT, SHARDS_A_BLOCK = 1000, 7, 20


def rows_of(recording, cycle, rng):
    """The index of these cycles, or with `cycle` None of the recordings themselves."""

    def text(*parts):
        parts = [part if isinstance(part, str) else pc.cast(pa.array(part), pa.string()) for part in parts]
        return pc.binary_join_element_wise(*parts, "")

    def one_of(values, numbers):
        return pa.array(values).take(numbers % len(values))

    count, patient, shard = len(recording), recording // RECORDINGS_A_PATIENT, recording // RECORDINGS_A_SHARD
    name, label = text(patient + 10**7, "_5.5_0_p1_", recording), one_of(LABELS, patient * rng.integers(2, size=count))
    split, start = one_of(["train"] * 4 + ["test"], shard // 7), rng.integers(20_000, size=count) / 1000
    columns = {
        "key": name if cycle is None else text(name, "_00", cycle),
        "split": split,
        "label": label,
        "patient": text(patient + 10**7),
        "recording": name,
        "start": start,
        "end": start + 2,
        "age": patient % 900 / 10,
        "sex": one_of(["male", "female"], patient),
        "location": one_of(["left posterior", "left lateral", "right posterior", "right lateral"], recording),
        "device": one_of(["Meditron", "Yunting model II"], patient // 4),
        "extra": pa.MapArray.from_arrays(np.arange(count + 1), pa.repeat("type", count), label),
        "rate": np.full(count, 8000),
        "frames": rng.integers(4000, 30_000, count),
        "shard": text("recordings-" if cycle is None else "", split, "-", shard, ".tar"),
        "offset": rng.integers(10**8, size=count),
        "size": rng.integers(5000, 200_000, count),
        "crc32": rng.integers(2**32, size=count),
    }
    if cycle is not None:
        return pa.table(columns).cast(dataset.SCHEMA)
    columns["events"] = pa.repeat(pa.scalar([{"start": 0.0, "end": 2.0, "label": "normal"}]), count)
    columns["audio_digest"] = [rng.bytes(32).hex() for _ in range(count)]
    return pa.table(columns).cast(dataset.RECORDING_SCHEMA)


def write_index(folder, rows):
    rng, total, sections = np.random.default_rng(0), round(rows / 8.5), {}
    block = RECORDINGS_A_SHARD * SHARDS_A_BLOCK
    for unit, name in (("cycles", dataset.INDEX), ("recordings", dataset.RECORDING_INDEX)):
        schema, files = dataset.SCHEMA if unit == "cycles" else dataset.RECORDING_SCHEMA, {}
        with pq.ParquetWriter(folder / name, schema, compression="zstd") as writer:
            for first in range(0, total, block):
                recording, cycle = np.arange(first, min(first + block, total)), None
                if unit == "cycles":
                    recording = np.repeat(recording, 7 + recording % 2)
                    cycle = np.arange(len(recording)) - np.searchsorted(recording, recording)
                writer.write(table := rows_of(recording, cycle, rng))
                for shard, count in zip(*pc.value_counts(table["shard"]).flatten(), strict=True):
                    files[shard.as_py()] = {unit: count.as_py(), "bytes": 10**8, "sha256": ""}
        stored = {"bytes": (folder / name).stat().st_size, "sha256": dataset.file_sha256(folder / name)}
        sections[unit] = {"format": 1, "source": "generated", "files": files | {name: {unit: 0} | stored}}
    manifest = sections["cycles"] | {"corpus": "table", "recordings": sections["recordings"]}
    (folder / dataset.MANIFEST).write_text(json.dumps(manifest))


def own_bytes():
    """This process's memory that no file backs."""
    return sum(one.anonymous for one in psutil.Process().memory_maps())


def rank(config):
    """Open the data as a run does and draw some steps. Returns the bytes kept, the most bytes, and the CPU seconds."""
    before, resident, started = own_bytes(), psutil.Process().memory_info().rss, time.process_time()
    data = open_data(config)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    for step in (0, data.plan.steps // 2):
        assert all(data.catalog.metadata(row) for row in data.plan.draws(step).first)
    release_freed_memory()  # as the loader does
    return own_bytes() - before, peak - resident, seconds


def name_rows(config):
    """What writing the predictions adds."""
    catalog = Catalog([dataset.Dataset.open(config.data[0])], open_cache(config.stream))
    return len(catalog.key), catalog.column("recording").at(0)


def measure(folder, rows):
    in_own_process(write_index, folder, rows)
    config = recipe.load("pcmcl-tiny", {"data": str(folder), "stream.cache": str(cache := folder / "cache")})
    (first, _), (second, _) = in_own_process(rank, config), in_own_process(rank, config)
    shared = disk_used(cache)
    (count, _), _ = in_own_process(name_rows, config)
    yield "Rows", count
    yield "Mapped once a node, bytes a row", shared / count
    yield "Keys and names, mapped when predictions are written, bytes a row", (disk_used(cache) - shared) / count
    for name, (kept, peak, seconds) in (("The rank that builds the files", first), ("Each other rank", second)):
        yield f"{name}: its own, bytes a row", kept / count
        yield f"{name}: the most while it starts, with the mapped files, bytes a row", peak / count
        yield f"{name}: CPU seconds to start", seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        print(Table(["", "Measured"], list(measure(Path(scratch), parser.parse_args().rows))).markdown())
