"""No patient is on two sides of a split, a validation set or a fold, whatever the sites and the additions."""

import random
from collections import defaultdict

import numpy as np
import pytest

from rsc_dist.scoring.compare import patients_or_recordings
from rsc_dist.settings import recipe
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import open_data
from rsc_dist.stream.identity import PatientRecord, link_patients
from rsc_dist.stream.seen import Seen
from shards.dataset import Dataset
from tests.scoring.clinic import prepare, visit, visits

SITES = ("north", "South", "east", "")
FOLD_COUNT = 3


def draw_table(rng, batch, patient_numbers):
    """Return rows with one to three recordings of each patient, each at a random site."""
    spelling = rng.choice(["p{}", "P{}", "p {}"])
    rows = []
    for number in patient_numbers:
        for take in range(rng.randint(1, 3)):
            labels = "normal", rng.choice(["crackle", "wheeze"])
            rows += visit(spelling.format(number), f"{number}_{batch}_{take}", labels, site=rng.choice(SITES))
    return rows


def get_patient_numbers(catalog, rows):
    """Return the true patients from the audio files' names, independently of the catalog's identity rule."""
    return {name.partition("_")[0] for name in catalog.column("recording").among(rows)}


@pytest.mark.parametrize("seed", range(6))
def test_no_patient_is_on_two_sides(tmp_path, seed):
    rng = random.Random(seed)
    data = prepare(tmp_path / "data", draw_table(rng, 0, range(16)), "--seed", seed, "--test-share", 0.25)
    first_version = Catalog([Dataset.open(str(data))])
    for batch in range(1, rng.randint(2, 3)):
        prepare(data, draw_table(rng, batch, rng.sample(range(24), 8)), "--add")
    catalog = Catalog([Dataset.open(str(data))])
    train_patients, test_patients = (get_patient_numbers(catalog, catalog.rows(s, [0])) for s in ("train", "test"))
    assert test_patients and not train_patients & test_patients

    all_rows = np.arange(len(catalog.label))
    assert len(set(patients_or_recordings(catalog, all_rows))) == len(train_patients | test_patients)
    earlier_rows = first_version.rows("train", [0])
    leaks = Seen(Seen.of(first_version, earlier_rows).people).leaks(catalog, all_rows)
    assert get_patient_numbers(catalog, all_rows[leaks]) == get_patient_numbers(first_version, earlier_rows)
    assert not get_patient_numbers(catalog, all_rows[leaks]) & get_patient_numbers(catalog, all_rows[~leaks])

    folds = [{"validation.folds": FOLD_COUNT, "validation.fold": fold} for fold in range(FOLD_COUNT)]
    fold_patients = []
    for validation in [{}, {"validation.hold_out": "site=north"}, *folds]:
        settings = {"data": [str(data)], "train.batch_size": 2, "validation.seed": seed, "validation.share": 0.3}
        run_data = open_data(recipe.load(rng.choice(["pcmcl-tiny", "best-tiny"]), settings | validation))
        sides = defaultdict(set, train=get_patient_numbers(run_data.catalog, run_data.train))
        for name, scored in run_data.scored.items():
            assert scored.left_out == 0, "the split itself, and not the leak check, keeps the patients apart"
            sides[name.removesuffix("-recordings")] |= get_patient_numbers(run_data.catalog, scored.rows)
        assert sum(map(len, sides.values())) == len(train_patients | test_patients)
        assert set().union(*sides.values()) == train_patients | test_patients
        if validation in folds:
            fold_patients += sides["validation"]
    assert sorted(fold_patients) == sorted(train_patients)


def test_data_sets_share_a_patient_through_a_common_site():
    records = [
        PatientRecord(0, "table", "north", "7"),
        PatientRecord(1, "table", "south", "7"),
        PatientRecord(2, "table", "east", "7"),
        PatientRecord(3, "icbhi", "", "7"),
        PatientRecord(4, "table", "", "7"),
        PatientRecord(5, "table", "North", "7.0"),
        PatientRecord(5, "table", "south", "7"),
        PatientRecord(5, "table", "south", "8"),
    ]
    assert link_patients(records) == [0, 0, 1, 2, 3, 0, 0, 4]


def test_a_patient_who_was_trained_on_at_one_site_is_seen_at_their_other_sites(tmp_path):
    both_sites = prepare(tmp_path / "both", visits([1], "a", site="north") + visits([1], "b", site="south"))
    catalog = Catalog([Dataset.open(str(both_sites))])
    seen = Seen.of(catalog, np.flatnonzero(catalog.column("site").equals("north")))
    for site, expected in (("south", True), ("east", False)):
        later = Catalog([Dataset.open(str(prepare(tmp_path / site, visits([1], "c"), "--site", site)))])
        assert seen.leaks(later, np.arange(1)).tolist() == [expected]
