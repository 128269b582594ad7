"""What `rsc predict` and `rsc evaluate` say, as rows."""

import csv
import json

import numpy as np

from shards.cycles import LABELS
from tests.support.commands import rsc

CHANCE = {"abs": 2e-5}


def chances(rows):
    """NaN for a row of JSON that was refused."""
    return np.array([[row[label] for label in LABELS] for row in rows], dtype=float)


def predicted(*words):
    return json.loads(rsc("predict", *words, "--json").out)


def evaluated(tmp_path, *words):
    """The scores of the test split, and its predictions."""
    said = rsc("evaluate", *words, "--json", "--predictions", tmp_path / "said.csv")
    rows = csv.DictReader((tmp_path / "said.csv").read_text().splitlines())
    return json.loads(said.out)["scores"]["test"], list(rows)
