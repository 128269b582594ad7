"""How many good recordings a model refuses once they sound like another device's.

python -m tests.benchmarks.devices RUN FILE...
"""

import io
import sys
from collections import Counter

import numpy as np
import soundfile
from scipy.signal import butter, fftconvolve, istft, resample_poly, sosfilt, stft

from rsc_dist import api

RATE = 4000


def noise_reduction(samples):
    spectra = stft(samples, nperseg=256)[2]
    above_median = np.abs(spectra) / (np.median(np.abs(spectra), axis=1, keepdims=True) + 1e-9)
    return istft(spectra * np.sqrt(above_median.clip(0.05, 30)), nperseg=256)[1]


def mp3(samples):
    file, louder = io.BytesIO(), 0.5 * samples / np.abs(samples).max()
    soundfile.write(file, resample_poly(louder, 2, 1), 2 * RATE, format="MP3", compression_level=0.95)
    file.seek(0)
    return resample_poly(soundfile.read(file)[0], 1, 2)


def ringing(samples):
    response = np.random.default_rng(0).standard_normal(120) * np.exp(-np.arange(120) / 25)
    return fftconvolve(samples, response, "same")


CHANGES = {
    "none": lambda samples: samples,
    "no bass": lambda samples: sosfilt(butter(4, 200, "highpass", fs=RATE, output="sos"), samples),
    "few bits": lambda samples: np.round(12 * samples / samples.std()) * samples.std() / 12,
    "clipping": lambda samples: samples.clip(-0.7 * samples.std(), 0.7 * samples.std()),
    "noise reduction": noise_reduction,
    "MP3": mp3,
    "ringing": ringing,
}


if __name__ == "__main__":
    run, *files = sys.argv[1:]
    model, refused = api.load_model(run), Counter()
    for file in files:
        samples, rate = soundfile.read(file)
        samples = resample_poly(samples, RATE, rate)
        for name, change in CHANGES.items():
            refused[name] += model.predict(change(samples), RATE).label == "poor quality"
    for name, count in refused.items():
        print(f"{name}: {100 * count / len(files):.1f}% of {len(files)}")
