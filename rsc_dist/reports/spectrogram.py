"""A spectrogram for people to look at."""

import numpy as np
import soundfile

from shards.audio import to_mono

COLUMNS, HIGHEST_HZ, FRAME_SECONDS = 1600, 2000, 0.032
RANGE_DB = 70
"""From the brightest colour to the darkest."""


def spectrogram(file: soundfile.SoundFile) -> tuple[np.ndarray, float, float]:
    """Decibels (frequencies, columns), and the seconds and hertz that they span.

    There are at most so many columns, each the mean over its stretch, so that memory does not grow with the length.
    """
    rate, length = file.samplerate, max(round(FRAME_SECONDS * file.samplerate), 8)
    hop, bins = max(file.frames // COLUMNS, length // 8), min(HIGHEST_HZ * length // rate, length // 2) + 1
    size, columns = -(-hop // length) * length, []
    for start in range(0, max(file.frames, 1), hop):
        file.seek(max(min(start + (hop - size) // 2, file.frames - size), 0))  # padding would look like a crackle
        samples = to_mono(file.read(size, "float32", always_2d=True, fill_value=0))
        spectra = np.fft.rfft(samples.reshape(-1, length) * np.hanning(length))[:, :bins]
        columns.append(np.mean(np.abs(spectra) ** 2, axis=0))
    return 10 * np.log10(np.array(columns).T + 1e-12), max(file.frames, 1) / rate, (bins - 1) * rate / length
