"""A made-up clinic's table, and quick runs on it. Its audio is noise, so a model can only learn it by heart."""

import csv
import json
import zlib

import numpy as np
import soundfile

from shards.dataset import Dataset
from tests.support.commands import rsc

RATE, CYCLES = 4000, 4
QUICK = "--recipe", "pcmcl-tiny", "--labels", "classes", "--pairs.share", 0, "--matching.weight", 0
QUICK += "--clip.seconds", 0.5, "--train.batch_size", 8, "--stream.workers", 0, "--train.precision", "fp32"


def visit(patient, audio=None, labels=("normal", "wheeze") * 2, **columns):
    """The rows of one recording, with a cycle of half a second for each label. Equal `audio` names are equal sounds."""
    about = {"audio": f"{audio or patient}.wav", "patient": patient, **columns}
    return [about | {"label": label, "start": at / 2, "end": at / 2 + 0.5} for at, label in enumerate(labels)]


def visits(numbers, take="a", name="mrn", **columns):
    """Another `take` is a new recording of the same patients, and another `name` gives the same recordings new ids."""
    return [row for number in numbers for row in visit(f"{name}{number:04d}", f"{take}{number}", **columns)]


def prepare(data, rows, *options):
    (source := data.with_name(f"{data.name}-source")).mkdir(exist_ok=True)
    for audio in {row["audio"] for row in rows}:
        noise = np.random.default_rng(zlib.crc32(audio.encode())).uniform(-0.5, 0.5, CYCLES * RATE // 2)
        soundfile.write(source / audio, noise * ("muted" not in audio), RATE)
    with (source / "table.csv").open("w") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    rsc("prepare", "table", source / "table.csv", data, *options)
    return data


def train(run, data, *options, steps=1, status=0):
    return rsc("train", *QUICK, "--data", data, "--out", run, "--train.max_steps", steps, *options, status=status)


def evaluate(run, data, *options):
    said = rsc("evaluate", run, "--data", data, "--json", "--stream.workers", 0, *options)
    return json.loads(said.out)["scores"]["test"]


def patients(data, split):
    return {row["patient"] for row in Dataset.open(str(data)).index().to_pylist() if row["split"] == split}
