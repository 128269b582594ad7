"""Attention for training in bf16 on a CPU, where torch's fused kernel is slower than plain matrix products."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

NAME = "rsc_by_heads"
HEADS = 4
"""At a time, so that their weights stay in the CPU's cache."""


def use_in(net: Any) -> None:
    """For a model of transformers that has no padding, since it will make no masks."""
    AttentionInterface.register(NAME, _attention)
    net.set_attn_implementation(NAME)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    dropout: float,
    scaling: float,
    **rest: Any,
) -> tuple[Tensor, None]:
    """(batch, heads, tokens, width) -> (batch, tokens, heads, width)"""
    gains = module.training and query.is_cpu and query.dtype == torch.bfloat16 and not torch.compiler.is_compiling()
    if dropout or not gains:
        return sdpa_attention_forward(module, query, key, value, mask, dropout, scaling, **rest)
    parts = zip(*(one.flatten(0, 1).split(HEADS) for one in (query * scaling, key, value)), strict=True)
    # The weights are computed again in the backward pass. Keeping them would take 0.4 GB an example in AST.
    attended = [checkpoint(_attend, *part, use_reentrant=False, preserve_rng_state=False) for part in parts]
    return torch.cat(attended).view_as(query).transpose(1, 2), None


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return (query @ key.mT).softmax(dim=-1) @ value
