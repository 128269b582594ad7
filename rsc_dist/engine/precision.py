"""Mixed precision, the same under every back end: float32 weights, autocast, and a loss scale for fp16.

DeepSpeed's own modes would cast the weights and the front ends' buffers, or clip gradients while scaled.
"""

import os
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rsc_dist.stream.batches import Batch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    if (launched := os.environ.get("ACCELERATE_MIXED_PRECISION", "")) in DTYPES:
        return launched
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    if device.type == "cpu":  # which has no fused attention with dropout, and would fall back on float32
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32")


class Autocast(nn.Module):
    def __init__(self, model: nn.Module, precision: str) -> None:
        super().__init__()
        self.model, self.precision = model, precision

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with autocast(self.precision, batch.audio.device):
            return self.model(batch)


@dataclass
class LossScale:
    """Keeps fp16's small gradients from vanishing. A step whose gradients overflow changes no weight."""

    value: float = 2.0**12
    good_steps: int = 0

    def update(self, overflow: bool) -> None:
        self.good_steps = 0 if overflow else self.good_steps + 1
        if overflow:
            self.value /= 2
        elif self.good_steps % 2000 == 0:
            self.value *= 2
