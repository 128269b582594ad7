"""BTS: audio and a prompt, embedded side by side."""

import torch
import torch.nn.functional as F
from torch import Tensor


def join(text: Tensor, audio: Tensor) -> Tensor:
    """(batch, text width) and (batch, audio width) -> (batch, both), each part of unit length."""
    return torch.cat([F.normalize(text.float(), dim=-1), F.normalize(audio.float(), dim=-1)], dim=-1)
