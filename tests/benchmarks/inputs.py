"""Generated inputs: random weights, and corpora in ICBHI's layout whose sound is noise with a lung's spectrum."""

import numpy as np
import soundfile
from scipy.signal import lfilter

from shards.corpora.icbhi import DEVICES, LOCATIONS
from tests.benchmarks.measure import run_rsc
from tests.support import corpora

ICBHI_RECORDINGS = 920


def icbhi_format(number):
    """Seconds, rate and depth. Of ICBHI's recordings, 90 are at 4 kHz, 6 at 10 kHz, and most have 24 bits."""
    rate = 4000 if number % 10 == 9 else 10_000 if number % 150 == 75 else 44_100
    return 20, rate, "PCM_24" if rate == 44_100 else "PCM_16"


def sprsound_format(number):
    return 9.216, 8000, "PCM_16"


def write_corpus(folder, count, format_of):
    """As in ICBHI, a recording has 7.5 cycles, a patient 7 recordings, and the test split two fifths of them."""
    rng, splits = np.random.default_rng(0), []
    noise = lfilter([1], [1, -1.98, 0.9801], rng.standard_normal(5_000_000))
    noise = (0.1 * noise / noise.std() + 1e-4 * rng.standard_normal(len(noise))).astype(np.float32)
    folder.mkdir(parents=True)
    for number in range(count):
        seconds, rate, depth = format_of(number)
        place, device = rng.choice(list(LOCATIONS)).title(), list(DEVICES.values())[number // 7 % 4]
        name, length = f"{101 + number // 7}_{number}b1_{place}_sc_{device}", round(seconds * rate)
        sound = rng.uniform(0.8, 1.2) * noise[rng.integers(len(noise) - length) :][:length]
        soundfile.write(folder / f"{name}.wav", sound, rate, depth)
        edges = np.cumsum([0, *rng.uniform(1, 3, 7 + number % 2)])
        edges *= seconds / edges[-1]
        flags = rng.random((len(edges) - 1, 2)) < 0.3
        np.savetxt(folder / f"{name}.txt", np.column_stack([edges[:-1], edges[1:], flags]), "%.3f %.3f %d %d")
        splits.append(f"{name} {'test' if number // 7 % 5 in (1, 3) else 'train'}\n")
    (folder / corpora.SPLIT_FILE).write_text("".join(splits))
    people = [f"{101 + n} {(5, 70)[n % 2]} {'MF'[n // 2 % 2]} NA NA NA\n" for n in range(count // 7 + 1)]
    (folder / corpora.DEMOGRAPHICS).write_text("".join(people))
    return folder


def shards_for_training(options):
    """400 recordings in ICBHI's formats, prepared once for all the rows that stream or train."""
    if not (data := options.folder / "data").exists():
        source = write_corpus(options.folder / "source", 28 if options.toy else 400, icbhi_format)
        run_rsc("prepare", "icbhi", source, data)
    return data


def random_weights(name, folder, full):
    """The overrides that name random weights for one of the papers' recipes."""
    from tests.support import weights

    writers = {"audio": weights.clap, "direct": weights.tinybert}
    if name != "bts-card":
        writers = {"audio": getattr(weights, name.removeprefix("pcmcl-"))}
    return {f"{key}.weights": str(write(folder / f"{name}-{key}-{full}", full)) for key, write in writers.items()}
