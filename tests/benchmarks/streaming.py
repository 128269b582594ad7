"""From shards to batches of spectrograms, against webdataset and LitData."""

import importlib.util
import time
from collections import deque
from itertools import islice

from tests.benchmarks.inputs import random_weights, shards_for_training
from tests.benchmarks.measure import Row, in_own_process, timed


def rows(name, options):
    data, (weights, _) = shards_for_training(options), in_own_process(random_weights, name, options.folder, False)
    size, count = (8, 96) if name == "bts-card" else (32, 960)
    job = name, data, weights, size, size if options.toy else count, options.repeats
    ours, _ = in_own_process(our_stream, *job)
    for library in ("webdataset", "litdata"):
        theirs = in_own_process(stock_stream, library, *job)[0] if importlib.util.find_spec(library) else []
        for when, times in ours.items():
            work = f"Shards to {name} batches{when}, ms an example"
            yield Row(work, library, theirs, times, "" if theirs else "not installed")


def milliseconds_an_example(batches, size, count, repeats):
    """Timed over several stretches of `count` examples, after one to warm up."""
    stretches = [timed(lambda: deque(islice(batches, count // size), 0)) for _ in range(repeats + 1)]
    assert next(batches, None) is not None, "the corpus is too small for so many repeats"
    return [1000 * seconds / count for seconds in stretches[1:]]


def stock_stream(library, name, data, weights, size, count, repeats):
    from torch.utils.data import DataLoader

    from rsc_dist.stream.machine import usable_cores
    from tests.benchmarks import baselines
    from tests.benchmarks.setups import DEVICE

    cycles = getattr(baselines, f"{library}_cycles")(data)
    stream = baselines.Stream(cycles, "clap" if name == "bts-card" else "pairs", weights)
    loader = DataLoader(stream, size, num_workers=min(usable_cores(), 8), pin_memory=DEVICE.type == "cuda")
    return milliseconds_an_example(([part.to(DEVICE) for part in batch] for batch in loader), size, count, repeats)


def our_stream(name, data, weights, size, count, repeats):
    import torch
    from accelerate.utils import send_to_device

    from tests.benchmarks.setups import open_run

    model, parts, new_loader = open_run(name, data, weights | {"train.batch_size": size})
    torch.set_num_threads(1)  # so that we use no more cores than the baseline's workers do

    def spectrograms(loader, steps):
        for (batch,) in loader.training(steps):
            yield model.net.audio_encoder.spectrograms(send_to_device(batch, model.net.device).audio)

    if not model.config.pairs.share:
        with new_loader() as loader:
            return {"": milliseconds_an_example(spectrograms(loader, range(parts.plan.steps)), size, count, repeats)}

    # Pairs get cheaper as the workers keep cycles, so each repeat is two whole epochs, with new workers.
    steps, times = parts.plan.steps_per_epoch, {", first epoch": [], ", second epoch": []}
    for _ in range(repeats):
        started = time.perf_counter()
        with new_loader() as loader:
            for epoch, found in enumerate(times.values()):
                deque(spectrograms(loader, range(epoch * steps, (epoch + 1) * steps)), 0)
                found.append(1000 * (time.perf_counter() - started) / (steps * size))
                started = time.perf_counter()
    return times
