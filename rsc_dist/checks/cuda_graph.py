"""Compare training steps that are replayed as a CUDA graph with eager ones."""

import statistics
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import send_to_device

from rsc_dist.checks.bench import Bench, Skipped, expect
from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.precision import resolve
from rsc_dist.engine.start import initial_model
from rsc_dist.stream.data import batch_maker, open_data
from rsc_dist.stream.loader import Loader

RECIPES = ("best-small", "bts-card-small", "pcmcl-small", "bts-card", "ce-beats", "ce-ast")
STEP_COUNT = 12
BATCH_SIZE = 8
LOSS_TOLERANCE = 0.02
GRADIENT_TOLERANCE = 0.2
"""Both are relative. Some CUDA kernels are not deterministic, and missing or stale gradients differ by about 1."""


class StepResults(NamedTuple):
    losses: np.ndarray
    mean_gradient: torch.Tensor
    """Adam's moving average, over all parameters."""
    milliseconds: float
    """The median over the later half of the steps."""


def check_cuda_graph(bench: Bench, name: str) -> dict[str, Any]:
    if not bench.on_gpu:
        raise Skipped("there is no GPU.")
    return compare_steps(_run_steps(bench, name, cuda_graph=False), _run_steps(bench, name, cuda_graph=True))


def compare_steps(eager: StepResults, replayed: StepResults) -> dict[str, Any]:
    loss_error = float(np.abs(replayed.losses / eager.losses - 1).max())
    gradient_error = float((replayed.mean_gradient - eager.mean_gradient).norm() / eager.mean_gradient.norm())
    expect(loss_error < LOSS_TOLERANCE, f"its losses differ from the eager steps' by {loss_error:.1%}.")
    expect(gradient_error < GRADIENT_TOLERANCE, f"its gradients differ from the eager steps' by {gradient_error:.1%}.")
    return {
        "eager ms a step": eager.milliseconds,
        "graph ms a step": replayed.milliseconds,
        "loss difference": float(f"{loss_error:.2g}"),
        "gradient difference": float(f"{gradient_error:.2g}"),
    }


def _run_steps(bench: Bench, name: str, *, cuda_graph: bool) -> StepResults:
    world = bench.world
    world.accelerator.free_memory()
    config = bench.config(name, {"train.batch_size": BATCH_SIZE, "validation.share": 0, "stream.workers": 0})
    data = open_data(config)
    model, _ = initial_model(config, data, world)
    maker = batch_maker(config, data, model.inputs, model.values)
    with Loader(maker, config.stream, data.plan, pin=bench.on_gpu) as loader:
        batches = [send_to_device(batch, world.device) for batch in loader.training(range(STEP_COUNT))]
    train_config = replace(config.train, cuda_graph=cuda_graph)
    optimizer = Optimiser(model.net.train(), train_config, world, resolve("auto", world.device))
    losses = []
    seconds = []
    for step, micro_batches in enumerate(batches):
        torch.manual_seed(step)
        started = time.perf_counter()
        terms = optimizer.step(micro_batches, config.train.lr / 100)
        losses.append(torch.stack(list(terms.values())).sum().item())  # which waits for the GPU
        seconds.append(time.perf_counter() - started)
    mean_gradient = torch.cat([state["exp_avg"].flatten() for state in optimizer.adam.state.values()])
    return StepResults(np.array(losses), mean_gradient, round(1000 * statistics.median(seconds[STEP_COUNT // 2 :]), 1))
