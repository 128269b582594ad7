"""Made-up lung sounds from two sites, for the demo and for tests. They say nothing about real lungs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from shards.console import progress
from shards.cycles import LABELS, Cycle, Recording, to_samples
from shards.errors import require

CYCLES = 1200
MOST_CYCLES = 1_000_000
CYCLES_A_RECORDING = 5
RECORDINGS_A_PATIENT = 3
LOCATIONS = ("trachea", "left anterior", "right anterior", "left posterior", "right posterior")

# The chance of each label, for patients who are healthy, crackle, wheeze, or do both.
_PROFILES = ((1, 0, 0, 0), (0.4, 0.6, 0, 0), (0.4, 0, 0.6, 0), (0.2, 0.2, 0.2, 0.4))


class Site(NamedTuple):
    device: str
    rate: int
    resonance_hz: float
    ages: tuple[float, float]


SITES = (Site("Synthetic A", 4000, 250, (20, 85)), Site("Synthetic B", 8000, 700, (1, 16)))


def make(folder: Path, cycles: int = CYCLES) -> list[Recording]:
    """Write recordings with `cycles` cycles in all to `folder`. Every third patient is in `test`."""
    require(0 < cycles <= MOST_CYCLES, f"--cycles must be from 1 to {MOST_CYCLES}.")
    recordings = []
    with progress("Synthesising", cycles) as advance:
        for number, first in enumerate(range(0, cycles, CYCLES_A_RECORDING)):
            recordings.append(_recording(folder, number, min(CYCLES_A_RECORDING, cycles - first)))
            advance(len(recordings[-1].cycles))
    return recordings


def _recording(folder: Path, number: int, count: int) -> Recording:
    patient = number // RECORDINGS_A_PATIENT
    person, rng = np.random.default_rng([0, patient]), np.random.default_rng([1, number])
    site = SITES[person.integers(len(SITES))]
    age, sex, breath_hz = (
        person.uniform(*site.ages),
        person.choice(["male", "female"]),
        person.uniform(150, 300),
    )
    name = f"{patient:05d}_{number % RECORDINGS_A_PATIENT}"

    sounds, cycles, position = [], [], 0
    for label in rng.choice(len(LABELS), count, p=_PROFILES[patient % len(_PROFILES)]):
        time = np.arange(to_samples(rng.uniform(0.8, 2.0), site.rate)) / site.rate
        sound = _breath(rng, time, breath_hz)
        sound += _crackles(rng, time) if label & 1 else 0
        sound += _wheeze(rng, time) if label & 2 else 0
        start, position = position, position + len(time)
        sounds.append(sound)
        cycles.append(Cycle(start=start / site.rate, end=position / site.rate, label=LABELS[label], where=name))

    audio = folder / f"{name}.wav"
    heard = _coloured(np.concatenate(sounds), site) + 0.01 * rng.standard_normal(position)
    soundfile.write(audio, np.clip(heard * rng.uniform(0.01, 0.04), -1, 1), site.rate, "PCM_16")
    return Recording(
        name=name,
        audio=audio,
        where=audio.name,
        split="test" if patient % 3 == 2 else "train",
        cycles=cycles,
        patient=f"{patient:05d}",
        age=round(age, 1),
        sex=str(sex),
        location=str(rng.choice(LOCATIONS)),
        device=site.device,
    )


def _breath(rng: np.random.Generator, time: np.ndarray, corner_hz: float) -> np.ndarray:
    """Low noise that swells twice: in, then more softly out."""
    hz = np.fft.rfftfreq(len(time), time[1])
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(time))) / (1 + (hz / corner_hz) ** 3), len(time))
    phase = time / time[-1]
    return noise / noise.std() * (0.15 + np.abs(np.sin(2 * np.pi * phase)) * np.where(phase < 0.5, 1, 0.6))


def _crackles(rng: np.random.Generator, time: np.ndarray) -> np.ndarray:
    """A few damped bursts of some milliseconds each."""
    sound, short = np.zeros(len(time)), time[time < 0.02]
    for start in rng.integers(len(time) - len(short), size=rng.integers(5, 14)):
        burst = np.sin(2 * np.pi * rng.uniform(400, 900) * short) * np.exp(-short / rng.uniform(0.001, 0.003))
        sound[start : start + len(short)] += rng.uniform(2, 6) * burst
    return sound


def _wheeze(rng: np.random.Generator, time: np.ndarray) -> np.ndarray:
    """A gliding tone with one overtone, over part of the cycle."""
    phase = 2 * np.pi * rng.uniform(250, 700) * (time + rng.uniform(-0.05, 0.05) * time**2)
    swell = np.exp(-(((time / time[-1] - rng.uniform(0.3, 0.7)) / 0.2) ** 4))
    return rng.uniform(0.4, 1.2) * swell * (np.sin(phase) + 0.3 * np.sin(2 * phase))


def _coloured(sound: np.ndarray, site: Site) -> np.ndarray:
    """The sound through the site's stethoscope, which favours one band."""
    hz = np.fft.rfftfreq(len(sound), 1 / site.rate)
    gain = 1 + 1.5 * np.exp(-(((hz - site.resonance_hz) / 150) ** 2))
    return np.fft.irfft(np.fft.rfft(sound) * gain, len(sound))
