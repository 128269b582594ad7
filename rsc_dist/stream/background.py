"""What another stethoscope in another room adds to a lung sound. All of it is made up."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

LOOPS = 64
"""Different sounds of each kind. Each is made once, and is then entered at a random place."""
LOOP_SECONDS = 10
TABLE = 512
"""Samples in one period of a tone."""

Maker = Callable[[np.random.Generator, np.ndarray, int], np.ndarray]
"""Given a generator, the time of each sample and the rate, makes a sound."""


def with_background(samples: np.ndarray, rate: int, chance: float, rng: np.random.Generator) -> np.ndarray:
    """Muffling, hiss, a heartbeat and rumble each come with that chance."""
    level = samples.std()

    def added(make: Maker, least_db: float, most_db: float) -> np.ndarray:
        loop = _loop(make, int(rng.integers(LOOPS)), rate)
        stretch = np.resize(np.roll(loop, rng.integers(len(loop))), len(samples))
        return stretch * np.float32(level * 10 ** (rng.uniform(least_db, most_db) / 20))

    if rng.random() < chance:
        samples = low_pass(samples, rate, rng.uniform(200, 600), rng.uniform(2, 6)) + added(white_noise, -60, -40)
    for make, decibels in ((_hiss, (-44, -12)), (_heartbeat, (-15, 8)), (_rumble, (0, 26))):
        if rng.random() < chance:
            samples = samples + added(make, *decibels)
    return samples


def filtered(samples: np.ndarray, rate: int, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Through a filter with this gain at each frequency in hertz."""
    size = next_fast_len(len(samples), real=True)
    hertz = np.arange(size // 2 + 1, dtype=np.float32) * np.float32(rate / size)
    return irfft(rfft(samples.astype(np.float32), size) * gain(hertz).astype(np.float32), size)[: len(samples)]


def low_pass(samples: np.ndarray, rate: int, corner_hz: float, order: float) -> np.ndarray:
    return filtered(samples, rate, lambda hertz: 1 / (1 + (hertz / corner_hz) ** order))


def wander(rng: np.random.Generator, time: np.ndarray, per_second: float) -> np.ndarray:
    """Straight lines between standard normal values, so many a second."""
    count = int(time[-1] * per_second) + 2
    return np.interp(time, np.arange(count) / per_second, rng.standard_normal(count))


def white_noise(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    return rng.standard_normal(len(time), dtype=np.float32)


def tone(rng: np.random.Generator, hertz: np.ndarray, rate: int) -> np.ndarray:
    """With the pitch `hertz` at each sample, and random overtones."""
    count = max(min(int(0.49 * rate / hertz.max()), int(rng.choice([1, 4, 99, 99]))), 1)
    overtones = rng.random(count) * np.arange(1, count + 1) ** -rng.uniform(0, 3)
    period = np.fft.irfft(1j * np.array([0, *overtones]), TABLE)
    return (period / period.std())[(np.cumsum(hertz / rate) * TABLE).astype(int) % TABLE]


def mains_hum(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    return tone(rng, np.full(len(time), rng.choice([50, 60, 100, 120])), rate)


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """Uniform on a logarithmic scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _hiss(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    return low_pass(white_noise(rng, time, rate), rate, 100, rng.uniform(0, 2.5))


def _heartbeat(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    period, width = rng.uniform(0.5, 1.1), rng.uniform(0.008, 0.025)
    first, second = (np.exp(-(((time % period - at) / width) ** 2)) for at in (0.08, 0.08 + 0.35 * period))
    thud = low_pass(white_noise(rng, time, rate), rate, rng.uniform(50, 150), rng.uniform(2, 5))
    return thud * (first + rng.uniform(0.3, 1) * second)


def _rumble(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    low = low_pass(white_noise(rng, time, rate), rate, rng.uniform(20, 80), rng.uniform(2, 5))
    return low * np.exp(rng.uniform(0, 0.8) * wander(rng, time, 8))


@lru_cache(maxsize=4 * LOOPS)
def _loop(make: Maker, number: int, rate: int) -> np.ndarray:
    sound = make(np.random.default_rng(number), np.arange(LOOP_SECONDS * rate) / rate, rate)
    return (sound / sound.std()).astype(np.float32)
