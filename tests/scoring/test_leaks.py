"""No score counts audio or patients that the model, or a run it started from, was trained or chosen on."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from rsc_dist.runs.seen import AUDIO, PATIENTS
from rsc_dist.scoring.results import Scored
from rsc_dist.settings import recipe
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import open_data
from rsc_dist.stream.seen import Seen
from shards.dataset import Dataset
from tests.scoring.clinic import CYCLES, evaluate, patients, prepare, train, visit, visits
from tests.support import corpora, runs
from tests.support.commands import refused, rsc

ALL_IN_TEST = "--test-share", 1


def counts(entry):
    """The patients who were scored, and those who were left out."""
    return entry["cycles"] / CYCLES, entry["left_out"] / CYCLES


def catalog_of(*data):
    return Catalog([Dataset.open(str(one)) for one in data])


def data_of(*data, **settings):
    settings = {"train.batch_size": 2, "data": [str(one) for one in data]} | settings
    return open_data(recipe.build(recipe.read("pcmcl-tiny") | settings))


def test_scoring_the_whole_clinic_gives_the_honest_score(run, tmp_path):
    """Train on a table, prepare it again with everyone in test, and evaluate. Four fifths are then training data."""
    everyone, honest = prepare(tmp_path / "all", visits(range(30)), *ALL_IN_TEST), runs.result(run)["scores"]["test"]
    found = evaluate(run, everyone)
    assert (found["score"], found["confusion"], counts(found)) == (honest["score"], honest["confusion"], (6, 24))
    assert "96 more cycles are left out" in rsc("evaluate", run, "--data", everyone).out

    forgetful = shutil.copytree(run / "model", tmp_path / "forgetful")
    np.save(forgetful / AUDIO, np.empty(0, np.uint64))
    assert evaluate(forgetful, everyone)["score"] > honest["score"] + 15


def test_other_shards_another_seed_and_added_rows_hide_nothing(run, clinic, tmp_path):
    rows = visits(range(40)) + visits(range(30), take="b")
    again = prepare(tmp_path / "again", rows, "--seed", 5, "--shard-mb", 0.1, "--test-share", 0.5)
    seen = patients(again, "test") & patients(clinic, "train")
    found = evaluate(run, again, "--predictions", tmp_path / "scored.csv")
    scored = {line.split(",")[1] for line in (tmp_path / "scored.csv").read_text().splitlines()[1:]}
    assert scored == patients(again, "test") - seen and found["left_out"] == 2 * CYCLES * len(seen) > 0


@pytest.mark.parametrize(
    ("rows", "options", "with_run", "with_model_alone"),
    [
        (visits(range(30), name="anonymous"), (), 24, 24),
        (visits(range(30), name="anonymous") + visits(range(30), "b", "anonymous"), (), 48, 48),
        (visits(range(30), take="b"), (), 24, 0),
        (visits(range(30), take="b", name="MRN "), (), 24, 0),
        (visits(range(30)), ("--site", "north"), 24, 24),
    ],
    ids=["new ids", "new ids and more recordings", "new recordings", "another spelling", "same audio, another site"],
)
def test_a_patient_is_known_by_id_or_by_audio(run, tmp_path, rows, options, with_run, with_model_alone):
    data, model = prepare(tmp_path / "data", rows, *ALL_IN_TEST, *options), tmp_path / "model"
    shutil.copytree(run / "model", model)
    found = [counts(evaluate(one, data))[1] for one in (run, run / "model", model)]
    assert found == [with_run, with_run, with_model_alone]


def get_leak_notices(entry):
    return [warning for warning in entry["warnings"] if "checked for leaks" in warning]


@pytest.mark.parametrize(
    ("has_digests", "expected"),
    [(True, "could not be checked for leaks by patient id"), (False, "has no record of its training data")],
    ids=["a copied model", "an export"],
)
def test_a_score_that_could_not_be_checked_says_so(run, clinic, tmp_path, has_digests, expected):
    model = shutil.copytree(run / "model", tmp_path / "model")
    if not has_digests:
        (model / AUDIO).unlink()
    later_visits = prepare(tmp_path / "later", visits(range(30), take="b"), *ALL_IN_TEST)
    assert get_leak_notices(evaluate(run / "model", later_visits)) == []
    for models in ([model], [run, model]):
        output = rsc("evaluate", *models, "--data", later_visits, "--stream.workers", 0).out
        assert expected in output.partition("calibration error")[0], "the notice follows the table of scores"

    tuned = tmp_path / "tuned"
    assert expected in train(tuned, prepare(tmp_path / "new", visits(range(100, 115))), "--init", model).out
    assert expected in (tuned / "report.html").read_text()
    assert expected in get_leak_notices(evaluate(tuned, clinic))[0]


def test_rows_without_a_patient_id_are_counted_beside_the_score():
    catalog = corpora.catalog_of([1, 2, None], [0, 1, 1], cycles_a_shard=3)
    scored = Scored(catalog, np.arange(3), np.eye(4)[[0, 1, 1]], np.full(3, ""))
    (notice,) = get_leak_notices(scored.summary(Seen(), 0, ()))
    assert notice.startswith("1 of these 3 cycles have no patient id")


def test_a_recording_that_is_cut_anew_is_still_known(run, tmp_path):
    rows = [row | {"start": row["start"] + 0.1} for row in visits(range(30), name="anonymous")]
    assert counts(evaluate(run, prepare(tmp_path / "data", rows, *ALL_IN_TEST))) == (6, 24)


def test_a_set_of_seen_patients_alone_is_refused(run, clinic):
    assert "the whole train set" in refused("evaluate", run, "--data", clinic, "--split", "train")


def test_no_patient_id_is_in_the_model(run):
    assert "mrn00" in (run / PATIENTS).read_text()
    files = list((run / "model").iterdir())
    assert len(files) >= 4 and not [file for file in files if b"mrn00" in file.read_bytes()]


def test_a_damaged_record_is_not_taken_for_an_empty_one(run, clinic, tmp_path):
    (shutil.copytree(run / "model", tmp_path / "model") / AUDIO).write_bytes(b"")
    assert "is corrupt" in refused("evaluate", tmp_path / "model", "--data", clinic)


def test_a_chain_of_runs_remembers_every_ancestor(run, clinic, tmp_path):
    """The second run's test and out-of-distribution sets hold patients of the first, and the third is scored on all."""
    old = sorted(int(name[3:]) for name in patients(clinic, "train"))
    rows = visits(range(100, 110), split="train") + visits([*old[:3], 110, 111], take="b", split="test")
    ood = prepare(tmp_path / "ood", visits([*old[3:5], 100, 120], take="c"), *ALL_IN_TEST)
    said = train(tmp_path / "second", prepare(tmp_path / "b", rows), "--init", run, "--ood", ood)
    scores = runs.result(tmp_path / "second")["scores"]
    assert (counts(scores["test"]), counts(scores["ood"])) == ((2, 3), (1, 3))
    for text in (said.out, (tmp_path / "second" / "report.html").read_text()):
        assert "test: 12 more cycles are left out" in text and "ood: 12 more cycles are left out" in text

    train(tmp_path / "third", prepare(tmp_path / "c", visits(range(200, 210))), "--init", tmp_path / "second")
    shutil.rmtree(tmp_path / "second")
    everyone = prepare(tmp_path / "all", visits([*range(30), *range(100, 112), *range(200, 210)], "d"), *ALL_IN_TEST)
    assert counts(evaluate(tmp_path / "third", everyone)) == (6 + 2 + 2, 24 + 10 + 8)


def test_going_on_with_the_same_data_says_that_validation_is_not_new(run, clinic, tmp_path):
    said = train(tmp_path / "more", clinic, "--init", run, "--validation.seed", 1)
    assert "validation: the model had already been trained or chosen on the patients of 16 of these 16" in said.out
    assert counts(runs.result(tmp_path / "more")["scores"]["test"]) == (6, 0)
    assert "already been trained" not in (run / "report.html").read_text()


def test_several_data_sets_share_their_patients_unless_their_sites_differ(tmp_path):
    def hospital(name, in_train, in_test, *options):
        rows = visits(in_train, name, split="train") + visits(in_test, name, split="test")
        return prepare(tmp_path / name, rows, *options)

    first = hospital("a", range(10), range(10, 14), "--site", "north")
    for name, site, left_out, people in (("b", "North", 3, 13), ("c", "south", 0, 20)):
        data = data_of(first, hospital(name, range(3, 13), [50], "--site", site))
        patient, validation = data.catalog.patient, data.scored["validation"].rows
        assert (data.scored["test"].left_out, len(data.seen.people)) == (left_out * CYCLES, people)
        assert not set(patient[validation]) & set(patient[data.train])


def test_equal_ids_are_pointed_out_if_only_one_table_has_a_site(run, tmp_path):
    found = evaluate(run, prepare(tmp_path / "data", visits(range(30), take="b"), *ALL_IN_TEST, "--site", "north"))
    assert counts(found) == (30, 0)
    assert any(line.startswith("24 patients have the id of a training patient") for line in found["warnings"])


def test_two_muted_recordings_do_not_make_their_patients_one(tmp_path):
    def muted(patient, split):
        about = {"audio": f"muted-{patient}.wav", "patient": patient, "split": split, "label": "poor quality"}
        return [*visit(patient, split=split), about]

    data = data_of(prepare(tmp_path / "data", muted("a", "train") + muted("b", "test")), **{"validation.share": 0})
    assert (len(data.scored["test"].rows), data.scored["test"].left_out) == (CYCLES, 0)


def test_a_public_corpus_keeps_its_split_and_shares_no_patient_with_another(tmp_path):
    source = corpora.icbhi(tmp_path / "source")
    for file in (source / "ICBHI_final_database").glob("103_*"):  # the test recording becomes one of patient 101
        file.rename(file.with_name(file.name.replace("103", "101")))
    (split := source / corpora.SPLIT_FILE).write_text(split.read_text().replace("103", "101"))
    rsc("prepare", "icbhi", source, icbhi := tmp_path / "icbhi")
    train(tmp_path / "run", icbhi, "--validation.share", 0, "--train.batch_size", 2)
    for found in (runs.result(tmp_path / "run")["scores"]["test"], evaluate(tmp_path / "run", icbhi)):
        assert (found["cycles"], found["left_out"], found["unseen_patients"]["cycles"]) == (2, 0, 0)

    corpora.sprsound(tmp_path / "spr", "train2022_wav", "train2022_json", "101_5.0_0_p1_1")
    rsc("prepare", "sprsound", tmp_path / "spr", tmp_path / "sprsound")
    catalog = catalog_of(icbhi, tmp_path / "sprsound", prepare(tmp_path / "table", visit("101", split="train")))
    others = catalog.rows("train", [1, 2])
    assert catalog.column("patient").among(others) == ["101"]
    assert not Seen.of(catalog, catalog.rows("train", [0])).leaks(catalog, others).any()


def test_a_public_test_split_leaks_where_a_table_had_its_audio(tmp_path):
    source = corpora.icbhi(tmp_path / "source")
    rsc("prepare", "icbhi", source, tmp_path / "icbhi")
    audio = source / "ICBHI_final_database" / "103_2b2_Pr_sc_Litt3200.wav"
    (table := tmp_path / "mine.csv").write_text(f"audio,patient,label,split\n{audio},x,normal,train\n")
    rsc("prepare", "table", table, tmp_path / "mine")
    catalog = catalog_of(tmp_path / "mine", tmp_path / "icbhi")
    assert Seen.of(catalog, catalog.rows("train", [0])).leaks(catalog, catalog.rows("test", [1])).tolist() == [True] * 3


def test_a_run_of_the_first_release_is_checked_against_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "stored"))
    (old,) = Path("sweep/runs").iterdir()
    assert "the whole train set" in refused("evaluate", old, "--data", "data", "--split", "train")
    alone = shutil.copytree(old / "model", tmp_path / "alone")
    assert "Cannot find all the data" in rsc("evaluate", alone, "--data", "data").err


def test_a_held_out_device_is_scored_alone_and_its_patients_train_nothing(tmp_path):
    """Patients 8 to 11 were recorded with both devices."""
    rows = visits(range(12), "a", device="Old", split="train") + visits(range(8, 14), "b", device="New", split="train")
    data = data_of(prepare(tmp_path / "data", rows), **{"validation.hold_out": "device=new", "score.test": False})
    device, patient = data.catalog.column("device"), data.catalog.column("patient")
    held_out, used = data.scored["validation"].rows, np.concatenate([data.train, data.scored["tuning"].rows])
    assert (device.among(held_out), len(held_out)) == (["New"], 6 * CYCLES)
    assert patient.among(used) == [f"mrn{number:04d}" for number in range(8)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--validation.hold_out", "ward=3"), "no column ward"),
        (("--validation.hold_out", "label=crackle"), "There are: normal, wheeze"),
        (("--validation.hold_out", "patient=mrn0001"), "cannot name a patient"),
        (("--validation.folds", 30, "--validation.fold", 29), "too few for 30 folds"),
    ],
)
def test_a_fold_that_cannot_be_made_is_refused(clinic, tmp_path, options, expected):
    assert expected in train(tmp_path / "run", clinic, *options, status=2).err
