"""Recordings made by hand, for tests of `prepare` that need no corpus reader."""

import numpy as np
import soundfile

from shards.cycles import Cycle, Recording
from shards.errors import Problems
from shards.prepare import prepare

RATE = 4000


def noise(seed, seconds=2.0):
    """16-bit samples that no version of a random generator can change."""
    steps = np.arange(round(seconds * RATE), dtype=np.int64)
    return ((steps * steps * (2 * seed + 7919)) % 20011 - 10005).astype(np.int16)


def recording(folder, name, samples, labels=("normal",), suffix=".wav", **fields):
    """Its cycles last half a second each. The patient is the name's first letter."""
    folder.mkdir(parents=True, exist_ok=True)
    soundfile.write(path := folder / f"{name}{suffix}", samples, RATE)
    cycles = [
        Cycle(start=at / 2, end=at / 2 + 0.5, label=label, where=f"{name}:{at}") for at, label in enumerate(labels)
    ]
    usual = {"split": "train", "patient": name[0], "cycles": cycles}
    return Recording(name=name, audio=path, where=path.name, **usual | fields)


def prepared(url, recordings, corpus="table", shard_mb=0.02, **options):
    return prepare(corpus, recordings, Problems(), str(url), shard_mb, **options)


def stored_audio(files, row):
    return files[row["shard"]].read()[row["offset"] :][: row["size"]]
