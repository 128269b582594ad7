"""A cycle or a recording as a page shows it: a spectrogram, the annotated cycles, and a player."""

import io
from collections.abc import Sequence

import numpy as np
import soundfile
from matplotlib.image import imsave
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from rsc_dist.reports.page import Clip, data_url
from rsc_dist.reports.spectrogram import RANGE_DB, spectrogram
from rsc_dist.stream.clips import resample
from rsc_dist.stream.reader import Reader
from rsc_dist.stream.windows import Windows

RATE = 8000
"""The lowest that all browsers must be able to play."""
LONGEST_SECONDS = 30
PEAK = 0.9
LIMITER_SAMPLES = 401


def clip(reader: Reader, row: int, title: str, lines: Sequence[str]) -> Clip:
    """Of a long recording, only the part from just before its first abnormal cycle."""
    catalog, duration = reader.catalog, reader.catalog.seconds[row]
    cycles = catalog.events_of(row) if catalog.is_recording[row] else np.array([], int)
    first_abnormal = min(catalog.start[cycles[catalog.label[cycles] > 0]], default=0)
    start = max(min(first_abnormal - 1, duration - LONGEST_SECONDS), 0)
    end = min(start + LONGEST_SECONDS, duration)
    if duration > LONGEST_SECONDS:
        lines = [*lines, f"Only {start:.1f} to {end:.1f} s of its {duration:.1f} s are here."]

    (sound,) = reader.windows(Windows(np.array([row]), np.array([start]), np.array([end])))
    samples = resample(sound, RATE).samples
    soundfile.write(wav := io.BytesIO(), _loud(samples), RATE, "PCM_16", format="WAV")
    with soundfile.SoundFile(io.BytesIO(wav.getvalue())) as file:
        decibels, _, top_hz = spectrogram(file)
    top = max(np.percentile(decibels, 99.9), 0)  # so that silence is dark
    imsave(image := io.BytesIO(), decibels, top - RANGE_DB, top, "magma", "jpeg", "lower")

    spans = (np.clip([catalog.start[cycles], catalog.end[cycles]], start, end).T - start) / (end - start)
    labels = [catalog.column(catalog.task.column).at(cycle) or "" for cycle in cycles]
    marks = [mark for mark in zip(*spans.T, labels, catalog.label[cycles] > 0, strict=True) if mark[0] < mark[1]]
    media = data_url("image/jpeg", image.getvalue()), data_url("audio/wav", wav.getvalue())
    return Clip(title, lines, *media, catalog.start[row] + start, catalog.start[row] + end, top_hz, marks)


def _loud(samples: np.ndarray) -> np.ndarray:
    """A knock would leave the breaths inaudible, so it is turned down: smoothly, as clipping would add crackles."""
    usual, highest = np.percentile(np.abs(samples), [99, 100])
    envelope = uniform_filter1d(maximum_filter1d(np.abs(samples), LIMITER_SAMPLES), LIMITER_SAMPLES)
    return PEAK * samples / np.maximum(envelope, min(highest, 4 * usual) or highest or 1)
