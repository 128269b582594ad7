"""Weights that are a function of their names and shapes, so that a fixture need not hold 45 MB of them."""

import math
import zlib

import torch


def made_up_weights(shapes):
    """No random generator is used, since a later version might draw other numbers."""
    return {name: _tensor(name, shape) for name, shape in shapes.items()}


def _tensor(name, shape):
    if name.endswith("num_batches_tracked"):
        return torch.tensor(1)
    steps = torch.arange(math.prod(shape)) + zlib.crc32(name.encode()) % 10_000
    noise = ((steps * steps * 7919 % 1_000_003).double() / 1_000_003 - 0.5).view(shape)
    if len(shape) > 1:
        return (noise * math.sqrt(12 / math.prod(shape[1:]))).float()
    return (noise / 5 + name.endswith(("weight", "running_var"))).float()
