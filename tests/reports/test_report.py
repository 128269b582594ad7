import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from rsc_dist.reports import origins, page
from rsc_dist.reports.tables import Table
from rsc_dist.scoring.compare import Tally, intervals
from rsc_dist.scoring.metrics import MEASURES, normal_or_not
from rsc_dist.settings import recipe
from rsc_dist.sweeps import plans
from shards import store
from tests.support import runs
from tests.support.commands import refused, rsc

STORED = Path(__file__).parents[1] / "stored" / "format-1"
NASTY = "=<script>$x^$ & 5% | \\input{a}_"


def charts(html):
    return [base64.b64decode(image).decode() for image in re.findall(r'base64,([^"]+)"', html)]


@pytest.mark.parametrize(
    ("name", "own", "other"), [("pcmcl-tiny", "Pairs", "Alpha"), ("bts-card-tiny", "Alpha", "Pairs")]
)
def test_a_runs_report(trained, data, tmp_path, name, own, other):
    html, test = (trained[name] / "report.html").read_text(), runs.result(trained[name])["scores"]["test"]
    for title in ("Scores", "Learning curves", "Confusion matrices", "Subgroups", "Precision and recall", own):
        assert f"<h2>{title}</h2>" in html
    assert f"<h2>{other}</h2>" not in html and not re.search(r"(src|href)=\"(?!data:)", html)
    assert f"{test['score']:.2f}" in html and "Synthetic B" in html and "wheeze, AP" in "".join(charts(html))
    assert all(sum(group["cycles"] for group in by.values()) == 105 for by in test["subgroups"].values())

    run = (trained[name] / "tables" / "run.csv").read_text()
    assert run.startswith(f"recipe,{name}\nchanged settings,train.epochs ") and f"data,synthetic ({data})" in run
    for term in ("AUROC", "precision", "recall", "calibration error", "abnormal found", "refused", "left out"):
        assert f"<li>{term}: " in html
    assert "<audio" not in html

    copy = shutil.copytree(trained[name], tmp_path / trained[name].name, ignore=shutil.ignore_patterns("report.html"))
    assert rsc("report", copy).out == f"{copy}/report.html\n"
    assert (copy / "report.html").read_text() == html
    assert {path.suffix for path in copy.glob("tables/scores.*")} == {".csv", ".md", ".tex"}


@pytest.mark.parametrize("name", recipe.shipped())
def test_a_recipe_is_recognised_by_its_settings(name):
    stored = json.loads(json.dumps(recipe.load(name, {"seed": 3, "train.epochs": 77}).settings(machine=False)))
    assert origins.nearest_recipe(stored) == (name, {"train.epochs": 77})


@pytest.fixture
def old_run(tmp_path):
    """A run of the first release, made to look as if it had --init and --ood."""
    run = shutil.copytree(STORED / "card", tmp_path / "runs" / "card")
    result, described = runs.result(run), store.read_json(f"{run}/run.json")
    result["scores"]["ood"] = result["scores"]["test"] | {"specificity": 80.0, "sensitivity": 40.0, "score": 60.0}
    result["scores"]["ood"]["left_out"] = 3
    result["data"].append({"url": "s3://lungs/far", "corpus": "kauh", "digest": "1"})
    described["identity"]["ood"], result["weights"]["init"] = "1", "runs/earlier"
    store.write_json(f"{run}/result.json", result)
    store.write_json(f"{run}/run.json", described)
    return run


def test_an_old_runs_report_names_its_origins_and_needs_no_predictions_of_a_set(old_run):
    html = Path(rsc("report", old_run).out.strip()).read_text()
    assert (old_run / "tables" / "run.csv").read_text().splitlines() == [
        "recipe,bts-card-tiny",
        'changed settings,"train.max_steps 1, validation.share 0.0"',
        "data,synthetic (data)",
        "out-of-distribution data,kauh (s3://lungs/far)",
        "started from,runs/earlier",
    ]
    assert "<li>precision: " in html and "<li>abnormal found: " in html
    assert (
        "bts-card-tiny,100.0,0.0,50.0,80.0,40.0,60.0" in (old_run / "tables/in-and-out-of-distribution.csv").read_text()
    )


def test_a_sweep_has_the_papers_table_and_names_each_rows_origins(old_run, tmp_path):
    rows = [{"name": name, "runs": [run], "published": {}} for name, run in (("A & B", "card"), ("late", "absent"))]
    plans.record_tables(str(tmp_path), {"s": {"format": 1, "title": "S", "rows": rows}})
    html, tables = Path(rsc("report", tmp_path).out.strip()).read_text(), tmp_path / "tables"
    assert (tables / "s-in-and-out-of-distribution.tex").read_text().splitlines() == [
        r"% Needs \usepackage{booktabs}",
        r"\begin{tabular}{lrrrrrr}",
        r"\toprule",
        r" & \multicolumn{3}{c}{In distribution} & \multicolumn{3}{c}{Out of distribution} \\",
        r"\cmidrule(lr){2-4} \cmidrule(lr){5-7}",
        " & ".join(["variant", *MEASURES, *MEASURES]) + r" \\",
        r"\midrule",
        r"A \& B & 100.00 & 0.00 & 50.00 & 80.00 & 40.00 & 60.00 \\",
        "late" + " & missing" * 6 + r" \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert (tables / "s-in-and-out-of-distribution.csv").read_text().startswith("variant,In distribution: specificity,")
    assert all(text in html for text in ("bts-card-tiny", "kauh (s3://lungs/far)", "runs/earlier", "<li>score: "))
    assert "ood: 3 more cycles are left out" in (tables / "s-warnings.csv").read_text()


def test_users_text_stays_text_in_every_format(tmp_path):
    table = Table(["name", "score"], [[NASTY, 1.0]])
    chart = page.Chart(NASTY, "x", "y", {NASTY: [(0, 1)]})
    page.write(str(tmp_path), "Run", NASTY, [page.Section(NASTY, NASTY, {"../a": table}, [chart])])
    html = (tmp_path / "report.html").read_text()
    assert "<script>" not in html + charts(html)[0] and "&lt;script&gt;$x^$" in charts(html)[0]
    assert (tmp_path / "tables" / "a.csv").read_text() == f"name,score\n'{NASTY},1.0\n"
    assert table.markdown().splitlines()[2] == r"| =\<script\>\$x^\$ \& 5% \| \\input{a}\_ | 1.00 |"
    assert r"\$x\textasciicircum{}\$ \& 5\% \textbar{} \textbackslash{}input\{a\}\_ & 1.00" in table.latex()


def test_intervals_resample_patients_and_not_cycles():
    # 100 patients, of whom 70 are always labelled right and the others never: a binomial over patients.
    patients = np.repeat(np.arange(100), 40)
    labels = np.tile([0, 1], 2000)
    low, high = intervals(Tally.by_patient(patients, labels > 0, patients < 70))["score"]
    half_width = 100 * 1.96 * (0.7 * 0.3 / 100) ** 0.5
    assert (low, high) == pytest.approx((70 - half_width, 70 + half_width), abs=1.5)


def test_the_two_class_score_forgives_the_wrong_abnormal_class():
    assert normal_or_not(np.arange(16).reshape(4, 4)).tolist() == [[0, 6], [24, 90]]


def test_there_is_no_report_of_nothing(tmp_path):
    assert "neither a finished run nor a sweep" in refused("report", tmp_path)
