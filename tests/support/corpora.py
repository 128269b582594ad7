"""Small corpora in the real layouts, and catalogs with no audio behind them."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import soundfile

from rsc_dist.stream.catalog import Catalog
from shards.cycles import LABELS
from shards.dataset import SCHEMA, Dataset, to_parquet

SPLIT_FILE = "ICBHI_challenge_train_test.txt"
DEMOGRAPHICS = "ICBHI_Challenge_demographic_information.txt"


def write_noise(path, seconds=3.0, rate=4000, subtype="PCM_16", channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.stem.encode())).uniform(-0.5, 0.5, (round(seconds * rate), channels))
    soundfile.write(path, noise, rate, subtype)


def icbhi(root):
    """Three recordings of two cycles each, laid out as the official site's files are."""
    names = {
        "101_1b1_Al_sc_Meditron": "train",
        "102_1b1_Tc_mc_AKGC417L": "train",
        "103_2b2_Pr_sc_Litt3200": "test",
    }
    for number, name in enumerate(names):
        write_noise(root / "ICBHI_final_database" / f"{name}.wav")
        (root / "ICBHI_final_database" / f"{name}.txt").write_text(f"0.036\t1.25\t0\t0\n1.25\t2.9\t1\t{number % 2}\n")
    (root / SPLIT_FILE).write_text("".join(f"{name}\t{split}\n" for name, split in names.items()))
    (root / DEMOGRAPHICS).write_text("101\t0.75\tF\tNA\t9.8\t73\n102\t70\tM\t28.47\tNA\tNA\n103\tNA\tNA\tNA\tNA\tNA\n")
    return root


def sprsound(root, audio_folder, json_folder, name, events=(("100", "900", "Normal"),)):
    write_noise(root / audio_folder / f"{name}.wav", rate=8000)
    annotation = {
        "record_annotation": "Normal" if events else "Poor Quality",
        "event_annotation": [{"start": start, "end": end, "type": kind} for start, end, kind in events],
    }
    (root / json_folder).mkdir(parents=True, exist_ok=True)
    (root / json_folder / f"{name}.json").write_text(json.dumps(annotation))


@dataclass(frozen=True)
class Indexed(Dataset):
    table: pa.Table

    def read_index(self, name):
        return to_parquet(self.table)


def catalog_of(patients, labels, cycles_a_shard, cycle_bytes=1000):
    """A catalog of training cycles with these patients (or None) and label numbers."""
    rows = [
        {
            "key": f"c{row}",
            "split": "train",
            "label": LABELS[label],
            "patient": None if patient is None else str(patient),
            "shard": f"train-{row // cycles_a_shard}.tar",
            **dict.fromkeys(("offset", "size", "crc32", "frames", "rate"), 1),
        }
        for row, (patient, label) in enumerate(zip(patients, labels, strict=True))
    ]
    files = {row["shard"]: {"cycles": 0, "bytes": cycles_a_shard * cycle_bytes, "sha256": ""} for row in rows}
    return Catalog([Indexed("s3://nowhere", {"corpus": "table", "files": files}, pa.Table.from_pylist(rows, SCHEMA))])
