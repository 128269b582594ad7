"""A file or an array as audio that is read a stretch at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shards.audio import HIGHEST_RATE, OVERRUN_SECONDS, Sound, open_audio, read_span, to_mono
from shards.cycles import to_samples
from shards.errors import require


class Audio(NamedTuple):
    duration: float
    read: Callable[[float, float], Sound]
    """Between two times in seconds. Raises ValueError if they do not lie in the audio."""


@contextmanager
def file_audio(path: Path) -> Iterator[Audio]:
    with open_audio(path) as file:
        rate = file.samplerate
        yield Audio(file.frames / rate, lambda start, end: Sound(to_mono(read_span(file, start, end)), rate))


def array_audio(samples: np.ndarray, rate: int | None) -> Audio:
    shaped = samples.ndim == 1 or (samples.ndim == 2 and samples.shape[1] <= 64)
    require(shaped and samples.dtype.kind in "if", "give samples as (frames,) or (frames, channels).")
    require(np.isfinite(samples).all(), "the samples are not all finite.")
    require(rate and 1 <= rate <= HIGHEST_RATE, f"give the samples' rate, from 1 to {HIGHEST_RATE} Hz.")
    full_scale = -float(np.iinfo(samples.dtype).min) if samples.dtype.kind == "i" else 1.0
    channels, hertz = samples[:, None] if samples.ndim == 1 else samples, int(rate or 0)
    duration = len(samples) / hertz

    def read(start: float, end: float) -> Sound:
        if not 0 <= start < end <= duration + OVERRUN_SECONDS or start >= duration:
            raise ValueError(f"the cycle from {start:g} to {end:g} s does not lie in the {duration:g} s of audio")
        stretch = channels[to_samples(start, hertz) : to_samples(end, hertz)] / full_scale
        return Sound(to_mono(stretch.astype(np.float32)), hertz)

    return Audio(duration, read)
