"""One optimiser step, on a single process or under DDP."""

import math
import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rsc_dist.engine.cuda_graph import CudaGraphRunner
from rsc_dist.engine.precision import Autocast, LossScale
from rsc_dist.engine.world import World
from rsc_dist.methods.classifier import Classifier
from rsc_dist.settings.training import TrainConfig
from rsc_dist.stream.batches import Batch
from shards.errors import require

MOMENTS = ("exp_avg", "exp_avg_sq")


class AdamState(NamedTuple):
    """The optimiser's state, whole, whichever back end holds it."""

    updates: int
    moments: dict[str, Tensor]
    """By PARAMETER/MOMENT."""


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    """A cosine from the peak down to a thousandth of it, after any warm-up."""
    floor = config.lr / 1000
    cosine = floor + (config.lr - floor) * (1 + math.cos(math.pi * step / steps)) / 2
    return cosine * min(1, (step + 1) / (config.warmup_steps + 1))


class Optimiser:
    """Every rank holds all of Adam's state."""

    def __init__(self, model: Classifier, config: TrainConfig, world: World, precision: str) -> None:
        self.config, self.world = config, world
        self.scale = LossScale() if precision == "fp16" else None
        scales = model.lr_scales(config)
        self.parameters = {name: model.get_parameter(name) for name in scales}
        groups = [
            {"params": [self.parameters[name] for name in scales if scales[name] == scale], "lr_scale": scale}
            for scale in sorted(set(scales.values()))
        ]
        kind = torch.optim.AdamW if self.config.optimizer == "adamw" else torch.optim.Adam
        self.adam = kind(groups, weight_decay=self.config.weight_decay, fused=True)
        forward = Autocast(model, precision)
        if config.compile:  # only this wrapper, so the weights keep their names and scoring is not compiled
            _require_compiler(world.device)
            forward.compile()
        self.distributed = self._distribute(forward)
        self.graph_runner = None
        if uses_cuda_graph(model, config, world):
            self.graph_runner = CudaGraphRunner(self._compute_gradients, list(self.parameters.values()))
        for group in self.adam.param_groups:  # Adam would wait for its first step, and a resume comes before that
            for held in group["params"]:
                step = torch.zeros((), device=held.device)
                self.adam.state[held] = {"step": step} | {moment: torch.zeros_like(held) for moment in MOMENTS}

    def step(self, micro_batches: Sequence[Batch], lr: float) -> dict[str, Tensor]:
        """Learn from this rank's part of a batch. Returns its loss terms, still on the device."""
        for group in self.adam.param_groups:
            group["lr"] = lr * group["lr_scale"]
        terms = [self._backward(batch, last=batch is micro_batches[-1]) for batch in micro_batches]
        overflow = self._update()
        if self.scale:
            self.scale.update(overflow)
        return {name: torch.stack([one[name].detach() for one in terms]).mean() for name in terms[0]}

    def state(self) -> AdamState:
        """Every rank must call this. Only the main process's is filled, with copies on the CPU."""
        moments = {}
        for name, parameter in self.parameters.items():
            for moment in MOMENTS:
                whole = self._moment(parameter, moment)
                if self.world.is_main_process:
                    moments[f"{name}/{moment}"] = snapshot(whole)
        return AdamState(int(next(iter(self.adam.state.values()))["step"]), moments)

    def load(self, state: AdamState) -> None:
        for held in self.adam.state.values():
            held["step"].fill_(state.updates)
        for name, parameter in self.parameters.items():
            for moment in MOMENTS:
                self._set_moment(parameter, moment, state.moments[f"{name}/{moment}"].to(parameter.device))

    def _distribute(self, model: nn.Module) -> nn.Module:
        return self.world.accelerator.prepare_model(model)

    def _backward(self, batch: Batch, last: bool) -> dict[str, Tensor]:
        loss_scale = (self.scale.value if self.scale else 1) / self.config.accumulation
        if self.graph_runner:
            return self.graph_runner.run(batch, loss_scale)
        with nullcontext() if last else self.world.accelerator.no_sync(self.distributed):
            return self._compute_gradients(batch, loss_scale)

    def _compute_gradients(self, batch: Batch, loss_scale: float | Tensor) -> dict[str, Tensor]:
        terms = self.distributed(batch)
        (torch.stack(list(terms.values())).sum() * loss_scale).backward()
        return {name: term.detach() for name, term in terms.items()}

    def _update(self) -> bool:
        """Returns whether fp16's gradients overflowed."""
        overflow = False
        if self.scale or self.config.clip_norm:
            gradients = [p.grad for p in self.parameters.values() if p.grad is not None]
            if self.scale:
                torch._foreach_div_(gradients, self.scale.value)
            norm = nn.utils.get_total_norm(gradients)
            overflow = bool(self.scale and not norm.isfinite())
            if self.config.clip_norm:
                nn.utils.clip_grads_with_norm_(self.parameters.values(), self.config.clip_norm, norm)
        if not overflow:
            self.adam.step()
        self.adam.zero_grad()
        return overflow

    def _moment(self, parameter: nn.Parameter, moment: str) -> Tensor:
        return self.adam.state[parameter][moment]

    def _set_moment(self, parameter: nn.Parameter, moment: str, value: Tensor) -> None:
        self.adam.state[parameter][moment].copy_(value)


def uses_cuda_graph(model: Classifier, config: TrainConfig, world: World) -> bool:
    """Return whether steps are replayed: a graph holds one whole batch on one GPU, with no collectives."""
    is_single_pass = world.backend == "single" and config.accumulation == 1
    return config.cuda_graph and world.device.type == "cuda" and is_single_pass and model.supports_cuda_graph


def _require_compiler(device: torch.device) -> None:
    """Triton builds its launchers in C, and torch its CPU kernels in C++."""
    compiler = os.environ.get("CC", "gcc") if device.type == "cuda" else os.environ.get("CXX", "g++")
    require(shutil.which(compiler), f"train.compile needs {compiler}. Install it, or set --train.compile false.")


def snapshot(tensor: Tensor) -> Tensor:
    """A copy on the CPU that training will not change."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
