"""A recipe's training steps in each half precision, and its predictions against the CPU's."""

import statistics
import time
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device

from rsc_dist.checks.bench import Bench, CheckFailed, expect
from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.precision import resolve
from rsc_dist.engine.start import initial_model
from rsc_dist.runs.saved import Model
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from rsc_dist.stream.batches import Batch
from rsc_dist.stream.data import batch_maker, open_data
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.metadata import describe
from shards.audio import Sound

GPU_STEPS, CPU_STEPS, CPU_BATCH_SIZE = 8, 2, 2
TOLERANCE = 5e-3
"""Between a probability on the GPU and on the CPU, both in float32."""


def check_recipe(bench: Bench, name: str) -> dict[str, Any]:
    """At the recipe's batch size, or at half of it as often as memory requires."""
    full = size = recipe.load(name).train.batch_size if bench.on_gpu else CPU_BATCH_SIZE
    while size > 1:
        steps = GPU_STEPS if bench.on_gpu else CPU_STEPS
        short = {"train.batch_size": size, "train.max_steps": steps, "validation.share": 0, "stream.workers": 0}
        try:
            with suppress(torch.OutOfMemoryError):
                measured = _measure(bench, bench.config(name, short))
                return {"batch": size if size == full else f"{size}, as {full} does not fit", **measured}
        finally:
            bench.world.accelerator.free_memory()
        size //= 2
    raise CheckFailed("the GPU's memory does not hold a batch of 2.")


def _measure(bench: Bench, config: Config) -> dict[str, Any]:
    data, device = open_data(config), bench.world.device
    model, _ = initial_model(config, data, bench.world)
    with Loader(batch_maker(config, data, model.inputs, model.values), config.stream, data.plan) as loader:
        batches = [send_to_device(one, device) for one in loader.training(range(data.plan.steps))]
    found: dict[str, Any] = {}
    if bench.on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for precision in dict.fromkeys([resolve("auto", device), *(["fp16"] if bench.on_gpu else [])]):
        found[f"{precision} ms a step"] = round(1000 * _step_seconds(bench, model, precision, batches), 1)
    if bench.on_gpu:
        found["peak GB"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
    difference = _difference_from_cpu(model)
    expect(difference < TOLERANCE, f"its probabilities differ from the CPU's by {difference:.2g}.")
    return found | {"difference from the CPU": float(f"{difference:.2g}")}


def _step_seconds(bench: Bench, model: Model, precision: str, batches: list[list[Batch]]) -> float:
    """The median over the later half of the steps, with their batches already on the device."""
    train = model.config.train
    optimiser, seconds = Optimiser(model.net.train(), train, bench.world, precision), []
    before = model.net.method.head.weight.detach().clone()
    for micro_batches in batches:
        started = time.perf_counter()
        loss = torch.stack(list(optimiser.step(micro_batches, train.lr / 10).values())).sum()
        expect(loss.isfinite().item(), f"its loss in {precision} is not finite.")  # which waits for the GPU
        seconds.append(time.perf_counter() - started)
    expect(not torch.equal(before, model.net.method.head.weight), f"no step in {precision} changed its weights.")
    return statistics.median(seconds[len(seconds) // 2 :])


def _difference_from_cpu(model: Model) -> float:
    sounds = [Sound(np.random.default_rng(seed).normal(0, 0.1, 8000).astype(np.float32), 4000) for seed in (0, 1)]
    found = []
    for device in (model.net.device, "cpu"):
        model.net.eval().to(device)
        found.append(model.outputs(sounds, [describe({})] * len(sounds))["probabilities"])
    return float(np.abs(found[0] - found[1]).max())
