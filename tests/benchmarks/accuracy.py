"""The time from SPRSound's files to a validation AUROC: best-small, against the script in plain_script.py."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

from rsc_dist.runs.folder import RunFolder
from rsc_dist.settings import recipe
from rsc_dist.stream.data import open_data
from tests.benchmarks.measure import Row, flags, run_rsc, start_rsc

GOALS = (0.95, 0.96)


def rows(options):
    """A repeat is a seed. Each side gives, for each epoch, the seconds since its start and the AUROC."""
    curves = {"ours": [], "theirs": []}
    for seed in range(options.repeats):
        data = options.folder / f"sprsound-{seed}"
        curves["ours"].append(best_small(options, data, seed))
        curves["theirs"].append(plain_script(options, validation_patients(data), seed))
        print(f"seed {seed}:", {side: found[-1] for side, found in curves.items()}, file=sys.stderr)
    for goal in GOALS:
        times, notes = {}, []
        for side, name in (("theirs", "the script"), ("ours", "best-small")):
            reached = [next((seconds for seconds, auroc in curve if auroc >= goal), None) for curve in curves[side]]
            times[side] = [seconds for seconds in reached if seconds]
            for seed, curve in enumerate(curves[side]):
                if not reached[seed]:
                    best = max(auroc for _, auroc in curve)
                    notes.append(f"with seed {seed}, {name} reached only {best:.3f} in {curve[-1][0]:.0f} s")
        work = f"best-small from corpus to a validation AUROC of {goal}, s"
        yield Row(work, "a plain script", **times, note="; ".join(notes))


def best_small(options, data, seed):
    """The recipe as shipped. The run is stopped once its metrics.jsonl shows that it has reached the goals."""
    started, run, ended, said = time.perf_counter(), f"{data}-run", [], ""
    settings = {"seed": seed, "score.test": "false"} | ({"train.max_steps": 2} if options.toy else {})

    def aurocs():
        return [line["validation"]["auroc"] for line in RunFolder(run).history() if "validation" in line]

    run_rsc("prepare", "sprsound", options.sprsound, data)
    with start_rsc("train", "--recipe", "best-small", "--data", data, "--out", run, *flags(settings)) as process:
        for line in process.stderr:
            said += line
            if re.match(r"Epoch \d+: validation ", line):
                ended.append(time.perf_counter() - started)
                if max(aurocs(), default=0) >= max(GOALS):
                    process.terminate()
    assert process.returncode in (0, 143, -15) and ended, said
    return list(zip(ended, aurocs(), strict=True))


def validation_patients(data):
    parts = open_data(recipe.load("best-small", {"data": str(data), "score.test": False}))
    return sorted({parts.catalog.patient_name(row) for row in parts.scored["validation"].rows})


def plain_script(options, patients, seed):
    script, steps = Path(__file__).with_name("plain_script.py"), ["--max-steps", "2"] if options.toy else []
    command = [sys.executable, "-P", script, options.sprsound, "--seed", str(seed), *steps, "--validation", *patients]
    started, curve = time.perf_counter(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            curve.append((time.perf_counter() - started, json.loads(line)["auroc"]))
            if curve[-1][1] >= max(GOALS):
                process.terminate()
    assert process.returncode in (0, -15) and curve
    return curve
