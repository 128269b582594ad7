"""From cycles at their own rates to clips of the model's rate and length."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.transforms import Resample

from rsc_dist.models.bands import BandedMatrix
from rsc_dist.settings.stream import ClipConfig
from shards.audio import Sound
from shards.cycles import to_samples


def make_clips(examples: Sequence[Sequence[Sound]], config: ClipConfig, rate: int) -> Tensor:
    """(examples, samples). An example is one cycle, or the cycles of a pair one after the other."""
    length, fade = to_samples(config.seconds, rate), to_samples(config.fade, rate)
    clips = torch.empty(len(examples), length, dtype=torch.float32)
    for clip, sounds in zip(clips.numpy(), examples, strict=True):
        for at, sound in enumerate(sounds):
            part = clip[at * length // len(sounds) : (at + 1) * length // len(sounds)]
            _fill(part, resample(sound, rate).samples, config.crop, fade)
    return clips


def make_clip(sounds: Sequence[Sound], config: ClipConfig, rate: int) -> Tensor:
    return make_clips([sounds], config, rate)[0]


def _fill(part: np.ndarray, waveform: np.ndarray, crop: str, fade: int) -> None:
    spare = len(waveform) - len(part)
    if spare >= 0:
        part[:] = waveform[spare // 2 if crop == "centre" else 0 :][: len(part)]
        return
    tiles, rest = divmod(len(part), len(waveform))
    part[: len(part) - rest].reshape(tiles, -1)[:] = waveform
    part[len(part) - rest :] = waveform[:rest]
    if fade:
        part[-fade:] *= torch.linspace(1, 0, fade).numpy()


def resample(sound: Sound, rate: int) -> Sound:
    """torchaudio's filter, as a product. Its own convolution is set up anew for each length, which takes longer."""
    # The kernel has before x after entries: gigabytes for a rate like 22051 Hz, were the ratio kept exact.
    after, before = Fraction(rate, sound.rate).limit_denominator(1000).as_integer_ratio()
    if before == after:
        return Sound(sound.samples, rate)
    kernel, width = _sinc_filter(before, after)
    padded = F.pad(torch.from_numpy(sound.samples), (width, width + before))
    stretches = padded.unfold(0, len(kernel.matrix), before).split(4096)  # which overlap, so a copy of all is large
    with torch.autocast("cpu", enabled=False):  # scoring turns it on
        samples = torch.cat([kernel(part.contiguous()) for part in stretches])
    length = math.ceil(np.float32(len(sound.samples) * after / before))  # rounded as torchaudio does
    return Sound(samples.flatten()[:length].numpy(), rate)


@lru_cache(maxsize=32)
def _sinc_filter(before: int, after: int) -> tuple[BandedMatrix, int]:
    """(taps, after), and how many samples it reaches to either side."""
    sinc = Resample(before, after)
    return BandedMatrix(sinc.kernel[:, 0].T, group=32), sinc.width
