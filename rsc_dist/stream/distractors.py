"""Made-up sounds that are not lungs, from which a model of whole recordings learns when to refuse."""

import numpy as np
from scipy.fft import irfft, rfft

from rsc_dist.stream.background import between, filtered, low_pass, mains_hum, tone, wander, white_noise


def distractor(rng: np.random.Generator, samples: int, rate: int) -> np.ndarray:
    """Noise, a machine, a hum, an alarm, music, a voice, cries or blows, a little muffled and of unit spread."""
    kinds = (_noise, _machine, _mains, _alarm, _notes, _band, _voice, _voice, _cries, _blows)
    time = np.arange(samples) / rate
    sound = kinds[rng.integers(len(kinds))](rng, time, rate)
    sound = sound / (sound.std() + 1e-9) + white_noise(rng, time, rate) * 10 ** rng.uniform(-4, -1)
    sound = low_pass(sound, rate, 100, rng.uniform(0, 1))
    return sound / sound.std()


def _noise(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    swell = _beats(rng, time)[1] if rng.random() < 0.4 else 1 + rng.uniform(0, 0.5) * np.sin(time * rng.uniform(2, 40))
    return white_noise(rng, time, rate) * swell


def _machine(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    """Steady noise, from a rumble to a hiss. Half have a motor's tone."""
    noise = low_pass(white_noise(rng, time, rate), rate, between(rng, 60, 1500), rng.uniform(0, 3))
    if rng.random() < 0.5:
        return noise
    pitch = between(rng, 20, 400) * np.exp(rng.uniform(0, 0.03) * wander(rng, time, 2))
    return noise / noise.std() + between(rng, 0.1, 10) * tone(rng, pitch, rate)


def _mains(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    noise = low_pass(white_noise(rng, time, rate), rate, 100, rng.uniform(0, 2))
    return mains_hum(rng, time, rate) + between(rng, 0.001, 0.5) * noise / noise.std()


def _alarm(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    glide = wander(rng, time, rng.uniform(0.5, 4)) * rng.uniform(0, 0.3) * rng.integers(2)
    sound = tone(rng, between(rng, 45, 1350) * np.exp(glide), rate)
    return sound * _beats(rng, time)[1] if rng.random() < 0.5 else sound


def _notes(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    beat, loudness = _beats(rng, time)
    melodies = between(rng, 100, 660) * np.exp(rng.uniform(-0.7, 0.7, (rng.integers(1, 4), beat[-1] + 1)))
    return loudness * sum(tone(rng, melody[beat], rate) for melody in melodies)


def _band(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    """A bass, a chord, a melody and drums that keep one tempo, with an echo. The bass is often the loudest."""
    ticks = time / between(rng, 0.09, 0.3)

    def part(low: float, high: float, lengths: list[int]) -> np.ndarray:
        beat, phase = np.divmod(ticks / rng.choice(lengths), 1)
        notes = between(rng, low, high) * 2 ** (rng.integers(-5, 6, int(beat[-1]) + 1) / 12)
        return tone(rng, notes[beat.astype(int)], rate) * np.exp(-rng.uniform(0, 3) * phase)

    def drum(highest_hz: float, lengths: list[int]) -> np.ndarray:
        hit = low_pass(white_noise(rng, time, rate), rate, highest_hz, 3)
        return 2 * hit / hit.std() * np.exp(-rng.uniform(3, 12) * (ticks / rng.choice(lengths) % 1))

    parts = [2 * part(45, 130, [1, 2, 4, 8]), part(250, 900, [1, 2]), part(130, 400, [4, 8]) + part(200, 600, [4, 8])]
    parts += [2 * drum(100, [2, 4]), drum(between(rng, 300, 3000), [1, 2, 4])]
    sound = np.tensordot(10 ** rng.uniform(-1, 0, len(parts)), parts, axes=1)
    return sound + rng.uniform(0, 0.6) * np.roll(sound, int(rng.uniform(0.02, 0.3) * rate))


def _voice(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    """A buzz or a whisper through the two formants of each of three vowels, which come and go."""
    beat, _ = _beats(rng, time)
    is_whispered = rng.random(beat[-1] + 1) < (rng.uniform(0, 0.5) if rng.random() < 0.8 else 1)
    pitch = between(rng, 80, 300) * np.exp(wander(rng, time, 5) * rng.uniform(0.03, 0.2))
    source = np.where(is_whispered[beat], white_noise(rng, time, rate) / 2, tone(rng, pitch, rate))

    def vowel() -> np.ndarray:
        formants, width = rng.uniform([[250], [850]], [[850], [2300]]), rng.uniform(40, 120)
        sound = filtered(source, rate, lambda hertz: np.sum(1 / (1 + ((hertz - formants) / width) ** 2), axis=0))
        return sound * wander(rng, time, rng.uniform(5, 12)).clip(min=0) ** 2

    return vowel() + vowel() + vowel()


def _cries(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    """Hoarse calls that glide in pitch, through one formant."""
    beat, loudness = _beats(rng, time)
    progress = (np.arange(len(time)) - np.searchsorted(beat, beat)) / np.bincount(beat)[beat]
    glide = rng.normal(0, 0.4) * progress + rng.normal(0, 0.3) * np.sin(np.pi * progress)
    wobble = rng.normal(0, 0.15, beat[-1] + 1)[beat] + rng.uniform(0, 0.06) * wander(rng, time, 60)
    source = tone(rng, between(rng, 120, 1200) * np.exp(glide + wobble), rate)
    source = source + between(rng, 0.02, 1.5) * white_noise(rng, time, rate)
    formant = between(rng, 400, 1500)
    sound = filtered(source, rate, lambda hertz: 1 / (1 + ((hertz - formant) / (0.4 * formant)) ** 2))
    return sound * loudness * np.sin(np.pi * (progress / rng.uniform(0.3, 1)).clip(0, 1)) ** 2


def _blows(rng: np.random.Generator, time: np.ndarray, rate: int) -> np.ndarray:
    """Something that rings when it is struck. It rings for longer than a crackle does."""
    beat, loudness = _beats(rng, time)
    strokes = np.diff(beat, prepend=-1) * loudness * rng.uniform(0.3, 1, beat[-1] + 1)[beat]
    modes = [rng.random() * np.sin(2 * np.pi * between(rng, 150, 1800) * time) for _ in range(rng.integers(1, 6))]
    ring = (sum(modes) + between(rng, 0.05, 3) * white_noise(rng, time, rate)) * np.exp(-time / between(rng, 0.03, 0.4))
    return irfft(rfft(strokes) * rfft(ring), len(time))


def _beats(rng: np.random.Generator, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample: the number of its beat, and a loudness in which some beats are rests and all may fade."""
    length = between(rng, 0.1, 1)
    count, jitter = int(2 * time[-1] / length) + 2, 0.5 * (rng.random() < 0.6)
    starts = np.cumsum([0, *(length * rng.uniform(1 - jitter, 1 + jitter, count))])
    beat = np.searchsorted(starts, time, "right") - 1
    is_played, fading = rng.random(len(starts)) < rng.uniform(0.5, 1.2), rng.uniform(0, 5) * (rng.random() < 0.6)
    return beat, is_played[beat] * np.exp(-fading * (time - starts[beat]) / length)
