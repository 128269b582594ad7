"""The quality network's training examples: sounds that are not lungs, and lung sounds that only seem not to be."""

import numpy as np

from rsc_dist.stream.background import between, filtered, low_pass, mains_hum, tone, wander, white_noise
from rsc_dist.stream.distractors import distractor

DISTRACTOR_CHANCE = 1 / 3
TRACHEA_CHANCE, FAINT_CHANCE, HUM_CHANCE = 0.2, 0.4, 0.2
GAP_CHANCE, LONGEST_GAP = 0.25, 0.8
"""Of silence in any example, and the most of the clip that it takes."""
NOISE_CHANCE, HIGH_PASS_CHANCE, CLIPPING_CHANCE = 0.4, 0.4, 0.1
KNOTS = 12
RIPPLE_DB = 6


def quality_example(clip: np.ndarray, rate: int, is_poor: bool, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """What the quality network hears in place of a clip, and whether that is a distractor."""
    is_distractor = rng.random() < DISTRACTOR_CHANCE
    if is_distractor:
        clip = distractor(rng, len(clip), rate) * 10 ** rng.uniform(-3, -0.7)
    elif not is_poor:
        clip = _still_usable(clip, rate, rng)
    return _through_a_device(clip, rate, rng), is_distractor


def _through_a_device(clip: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Its own noise, a diaphragm's filter, clipping, resonances and gaps. None of these may tell what the sound is."""
    if rng.random() < NOISE_CHANCE:
        clip = clip + rng.standard_normal(len(clip), dtype=np.float32) * clip.std() * 10 ** (rng.uniform(-45, -22) / 20)
    if rng.random() < HIGH_PASS_CHANCE:
        corner_hz, order = between(rng, 80, 400), rng.uniform(1, 5)
        clip = filtered(clip, rate, lambda hertz: 1 / (1 + (corner_hz / (hertz + 1)) ** order))
    if rng.random() < CLIPPING_CHANCE:
        limit = clip.std() * between(rng, 0.5, 4)
        clip = clip.clip(-limit, limit)
    knots, gains = np.geomspace(50, 2000, KNOTS), 10 ** (rng.normal(0, rng.uniform(0, RIPPLE_DB), KNOTS) / 20)
    clip = filtered(clip, rate, lambda hertz: np.interp(hertz, knots, gains))
    if rng.random() < GAP_CHANCE:
        gap = rng.integers(len(clip)) + np.arange(int(rng.uniform(0, LONGEST_GAP) * len(clip)))
        clip[gap % len(clip)] = 0
    return clip


def _still_usable(clip: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """With what a training set may lack: the loud breaths of the trachea, a ward's sounds, and mains hum."""
    time = np.arange(len(clip)) / rate

    def added(sound: np.ndarray, least_db: float, most_db: float) -> np.ndarray:
        return sound / (sound.std() + 1e-9) * clip.std() * 10 ** (rng.uniform(least_db, most_db) / 20)

    if rng.random() < TRACHEA_CHANCE:
        clip = clip + added(_breaths(rng, time, rate), -10, 30)
    if rng.random() < FAINT_CHANCE:
        clip = clip + added(distractor(rng, len(clip), rate), -40, -14)
    if rng.random() < HUM_CHANCE:
        clip = clip + added(mains_hum(rng, time, rate), -30, -5)
    return clip


def _breaths(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    """Broad noise that swells with each breath in and out. Half of them wheeze on the way out."""
    phase = (time / between(rng, 1.3, 5.5) + rng.random() + 0.06 * wander(rng, time, 0.5)) % 1
    turn, end = rng.uniform(0.35, 0.5), rng.uniform(0.8, 1)

    def swell(start: float, stop: float) -> np.ndarray:
        progress = ((phase - start) / (stop - start)).clip(0, 1) ** rng.uniform(0.6, 1)
        return np.sin(np.pi * progress).clip(min=0) ** rng.uniform(0.5, 2)

    inward, outward = swell(0, turn), swell(turn, end)
    air = low_pass(white_noise(rng, time, rate), rate, rng.uniform(300, 1500), rng.uniform(1, 5))
    air = air * (inward + between(rng, 0.25, 2.5) * outward) * np.exp(0.25 * wander(rng, time, 3))
    if rng.random() < 0.5:
        return air
    pitch = between(rng, 70, 700) * np.exp(0.04 * wander(rng, time, 12) + rng.normal(0, 0.3) * phase)
    wheeze = low_pass(tone(rng, pitch, rate) * outward * np.exp(0.4 * wander(rng, time, 6)), rate, 400, 2)
    return air + air.std() * between(rng, 0.5, 8) * wheeze
