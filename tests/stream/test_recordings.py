"""Whole recordings stream as cycles do."""

import numpy as np
import pytest

from shards.dataset import Dataset
from tests.benchmarks.measure import disk_used, peak_of
from tests.stream.test_loader import loader_of
from tests.support.commands import rsc

RECIPE = {"train.batch_size": 6, "augment": {"background": 0.5, "response_db": 6, "mask": 0.2}}


def examples(data, steps, world=1, **overrides):
    """For each step, all that training reads of each example of the global batch."""
    by_rank = []
    for rank in range(world):
        with loader_of(data, "best-tiny", rank, world, **RECIPE, **overrides)[0] as loader:
            by_rank.append(list(loader.training(steps)))
    return [
        [example(batch, at) for micro_batches in step for batch in micro_batches for at in range(len(batch.audio))]
        for step in zip(*by_rank, strict=True)
    ]


def example(batch, at):
    """Events are padded to the most in their micro-batch, so the padding is left out."""
    truth = batch.annotations
    whole = batch.audio, batch.masks, batch.target, batch.patient, *batch.metadata["device"]
    whole += truth.weight, truth.quality_audio, truth.unusable, truth.unusable_weight
    events = [part[at][truth.event_weight[at] > 0] for part in (truth.spans, truth.classes, truth.event_weight)]
    assert len(events[0])
    return [tensor.numpy().tobytes() for tensor in (*(part[at] for part in whole), *events)]


@pytest.fixture(scope="module")
def two_epochs(data):
    steps = loader_of(data, "best-tiny", **RECIPE)[1].plan.steps_per_epoch
    return examples(data, range(2 * steps), stream={"workers": 0})


@pytest.mark.parametrize(("world", "workers", "accumulation"), [(1, 2, 3), (2, 1, 1), (3, 0, 2)])
def test_batches_are_the_same_for_any_ranks_and_workers_from_any_step(data, two_epochs, world, workers, accumulation):
    first = len(two_epochs) // 2 - world
    machine = {"stream.workers": workers, "train.accumulation": accumulation}
    assert examples(data, range(first, first + 4), world, **machine) == two_epochs[first : first + 4]


def test_an_epoch_hears_each_training_recording_once_and_the_next_hears_it_differently(data, two_epochs):
    loader, parts = loader_of(data, "best-tiny", **RECIPE)
    drawn = np.concatenate([loader.plan.draws(step).first for step in range(loader.plan.steps_per_epoch)])
    recordings = parts.catalog.recordings(parts.train)
    assert len(set(drawn)) == len(drawn) > len(recordings) - 6 and set(drawn) <= set(recordings)
    clips = [one[0] for step in two_epochs for one in step]
    assert len(set(clips)) == len(clips)


def test_a_store_gives_the_same_batches_through_a_cache_smaller_than_the_data(bucket, tmp_path):
    local, cache = str(tmp_path / "data"), tmp_path / "cache"
    for url in (bucket, local):
        rsc("prepare", "synthetic", url, "--cycles", 450, "--shard-mb", 0.2)
    sizes = [file.size for name, file in Dataset.open(bucket).recording_files.items() if "-train-" in name]
    limit = 2 * (300_000 + max(sizes))
    assert limit < sum(sizes) / 2
    stream = {"window_gb": 0.0003, "cache": str(cache), "cache_gb": limit / 1e9, "workers": 2}
    expected = examples(local, range(10), stream=stream | {"workers": 0})

    assert not list(cache.glob("*.tar"))
    with peak_of(lambda: disk_used(cache), pause=0.005) as peak:
        assert examples(bucket, range(10), stream=stream) == expected
    assert 0 < peak[0] <= limit
