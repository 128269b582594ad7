"""Reading audio, storing it without changing a sample, and judging it in one way for every command."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import soundfile

from shards.cycles import to_samples
from shards.decoding import seekable

OVERRUN_SECONDS = 0.05
"""Annotations are rounded, so a cycle may end this long after its recording does."""
LONGEST_CYCLE_SECONDS = 600
HIGHEST_RATE = 384_000
SHORTEST_SECONDS = 0.1
SILENCE = 2**-15
"""A sound whose standard deviation is below one step of 16-bit audio is silent."""
LARGEST_OFFSET = 2
"""A mean of more than this many standard deviations is a DC offset. Real cycles reach 1.8 by their slow swings."""
BLOCK_FRAMES = 2**18
"""How much of a whole recording is in memory at a time."""

_LOSSLESS_SUFFIXES = {".wav", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf", ".w64", ".rf64"}
_LOSSY_SUFFIXES = {".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".wma", ".3gp", ".amr"}
SUFFIXES = frozenset(_LOSSLESS_SUFFIXES | _LOSSY_SUFFIXES)
"""Of the audio files that `open_audio` reads. It goes by a file's content, so these are for finding files."""

# For each sample format of a source: the array type that holds it exactly, and the format that stores it.
_EXACT = {
    **dict.fromkeys(["PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"], ("int16", "PCM_16")),
    "PCM_24": ("int32", "PCM_24"),
    "PCM_32": ("int32", "PCM_32"),
    "DOUBLE": ("float64", "DOUBLE"),
}


class Sound(NamedTuple):
    samples: np.ndarray
    """Mono float32, full scale at 1."""
    rate: int


class Storage(NamedTuple):
    dtype: str
    subtype: str
    extension: str


class Cut(NamedTuple):
    data: bytes
    extension: str
    rate: int
    frames: int


@contextmanager
def open_audio(path: Path) -> Iterator[soundfile.SoundFile]:
    """The file with its true length, and with exact seeks. Raises ValueError if it is not audio."""
    with _readable(), seekable(path) as exact, soundfile.SoundFile(exact) as file:
        if file.samplerate > HIGHEST_RATE:
            raise ValueError(f"the rate of {file.samplerate} Hz is above the limit of {HIGHEST_RATE} Hz")
        yield file


def read_span(file: soundfile.SoundFile, start: float, end: float, dtype: str = "float32") -> np.ndarray:
    """The samples (frames, channels) between two times in seconds. Raises ValueError if there are none."""
    duration = file.frames / file.samplerate
    span = f"the cycle from {start:g} to {end:g} s"
    if start < 0 or start >= duration or end > duration + OVERRUN_SECONDS:
        raise ValueError(f"{span} lies outside its recording, which lasts {duration:g} s")
    if end - start > LONGEST_CYCLE_SECONDS:
        raise ValueError(f"{span} is longer than the limit of {LONGEST_CYCLE_SECONDS} s")
    first, last = to_samples(start, file.samplerate), min(to_samples(end, file.samplerate), file.frames)
    if last <= first:
        raise ValueError(f"{span} does not end after it starts")
    with _readable():
        if file.tell() != first:
            file.seek(first)
        samples = file.read(last - first, dtype=dtype, always_2d=True)
    if len(samples) < last - first:
        raise ValueError(f"the audio is cut short inside {span}")
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise ValueError(f"{span} has samples that are not finite")
    return samples


def blocks(file: soundfile.SoundFile, dtype: str = "float32") -> Iterator[np.ndarray]:
    """All the samples, as (frames, channels) a block at a time. Raises ValueError if some are missing."""
    if not file.frames:
        raise ValueError("the audio is empty")
    with _readable():
        file.seek(0)
        for first in range(0, file.frames, BLOCK_FRAMES):
            samples = file.read(BLOCK_FRAMES, dtype=dtype, always_2d=True)
            if len(samples) < min(BLOCK_FRAMES, file.frames - first):
                raise ValueError(f"the audio is cut short after {(first + len(samples)) / file.samplerate:g} s")
            if samples.dtype.kind == "f" and not np.isfinite(samples).all():
                raise ValueError("the audio has samples that are not finite")
            yield samples


def storage(file: soundfile.SoundFile) -> Storage:
    """The recording's own depth and channels: as FLAC if that can hold them, else as WAV."""
    dtype, subtype = _EXACT.get(file.subtype, ("float32", "FLOAT"))
    rate = file.samplerate
    fits_flac = subtype in ("PCM_16", "PCM_24") and file.channels <= 8 and (rate < 2**16 or rate % 10 == 0)
    return Storage(dtype, subtype, "flac" if fits_flac else "wav")


def cut(file: soundfile.SoundFile, start: float, end: float) -> Cut:
    """One cycle, as the bytes of an audio file."""
    dtype, subtype, extension = storage(file)
    samples, buffer = read_span(file, start, end, dtype), io.BytesIO()
    soundfile.write(buffer, samples, file.samplerate, subtype, format=extension)
    _clear_date(buffer)
    return Cut(buffer.getvalue(), extension, file.samplerate, len(samples))


def copy_whole(file: soundfile.SoundFile, target: Path) -> None:
    """Write all of a recording as its `storage` says."""
    dtype, subtype, extension = storage(file)
    with soundfile.SoundFile(target, "w", file.samplerate, file.channels, subtype, format=extension) as copy:
        for samples in blocks(file, dtype):
            copy.write(samples)
    with target.open("r+b") as written:
        _clear_date(written)


def decode(data: bytes) -> Sound:
    samples, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return Sound(to_mono(samples), rate)


def to_mono(samples: np.ndarray) -> np.ndarray:
    """(frames, channels) -> (frames,), without a DC offset. Ordinary mono audio keeps every sample."""
    if not len(samples):
        return samples[:, 0]
    return _without_offset(samples[:, 0] if samples.shape[1] == 1 else _mixed(samples))


def _mixed(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels, or the loudest one if they cancel, as they do when one is wired in reverse."""
    mean, powers = samples.mean(axis=1), samples.var(axis=0, dtype=np.float64)
    if_unrelated = powers.mean() / len(powers)
    if mean.var(dtype=np.float64) < if_unrelated / 2:
        return np.ascontiguousarray(samples[:, powers.argmax()])
    return mean


def _without_offset(samples: np.ndarray) -> np.ndarray:
    offset = float(samples.mean(dtype=np.float64))
    if offset**2 * len(samples) < 0.5 * (samples @ samples):  # a quick test for under one standard deviation
        return samples
    return samples - offset if abs(offset) > LARGEST_OFFSET * samples.std(dtype=np.float64) else samples


def fault(sound: Sound) -> Literal["silent", "too short"] | None:
    """Why no model should be asked about a sound, if there is a reason."""
    if len(sound.samples) < SHORTEST_SECONDS * sound.rate:
        return "too short"
    return "silent" if is_silent(sound.samples) else None


def is_silent(samples: np.ndarray) -> bool:
    return bool(samples.std(dtype=np.float64) < SILENCE)


def _clear_date(file: BinaryIO) -> None:
    """Zero the time of writing in a float WAV's PEAK chunk, so that equal sources give equal shards."""
    file.seek(0)
    head = file.read(256).partition(b"data")[0]
    if head.startswith(b"RIFF") and b"PEAK" in head:
        file.seek(head.index(b"PEAK") + 12)
        file.write(bytes(4))


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise ValueError(f"unreadable audio ({error.error_string.strip()})") from None
