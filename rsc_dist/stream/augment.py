"""Random changes to a training example that leave its label true."""

import numpy as np
import torch
from torch import Tensor

from rsc_dist.settings.stream import AugmentConfig
from rsc_dist.stream.background import filtered, with_background
from shards.audio import Sound

RIPPLES = 4
"""Cosines in a made-up frequency response. The first is flat: a gain."""


def vary(sound: Sound, config: AugmentConfig, rng: np.random.Generator) -> Sound:
    """All of `config` but the masks, for one cycle."""
    sped = Sound(at_speed(sound.samples, random_speed(config, rng)), sound.rate)
    samples = as_elsewhere(sped, config, rng).samples
    if config.shift:
        samples = np.roll(samples, rng.integers(len(samples)))
    return Sound(samples, sound.rate)


def random_speed(config: AugmentConfig, rng: np.random.Generator) -> float:
    return (1 + config.speed) ** rng.uniform(-1, 1) if config.speed else 1.0


def at_speed(samples: np.ndarray, speed: float) -> np.ndarray:
    """By linear interpolation, which is enough for sounds as low as the lungs'."""
    if speed == 1:
        return samples
    return np.interp(np.arange(0, len(samples), speed), np.arange(len(samples)), samples).astype(np.float32)


def as_elsewhere(sound: Sound, config: AugmentConfig, rng: np.random.Generator) -> Sound:
    """As if it were recorded in another room, with another device."""
    samples = sound.samples
    if config.background:
        samples = with_background(samples, sound.rate, config.background, rng)
    if config.response_db:
        samples = coloured(samples, sound.rate, config.response_db, rng)
    return Sound(samples, sound.rate)


def coloured(samples: np.ndarray, rate: int, most_db: float, rng: np.random.Generator) -> np.ndarray:
    """Through a random gain and a smooth frequency response."""
    heights = most_db * rng.uniform(-1, 1, RIPPLES) / np.arange(1, RIPPLES + 1)

    def gain(hertz: np.ndarray) -> np.ndarray:
        mels = np.log1p(hertz / 700) / np.log1p(np.float32(rate / 2 / 700))
        decibels = np.polynomial.chebyshev.chebval(np.cos(np.pi * mels), heights.astype(np.float32))  # sums the cosines
        return 10 ** (decibels / 20)

    return filtered(samples, rate, gain)


def masks(config: AugmentConfig, rngs: list[np.random.Generator]) -> Tensor | None:
    """For `Batch.masks`, with a generator for each example."""
    if not config.mask:
        return None
    width, place = torch.tensor(np.array([rng.random((2, 2)) for rng in rngs]), dtype=torch.float32).unbind(dim=1)
    start = (1 - config.mask * width) * place
    return torch.stack([start, start + config.mask * width], dim=-1)
