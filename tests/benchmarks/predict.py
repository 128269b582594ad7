"""`rsc predict` from a cold start: an exported best-small, against 37399fc's best-small run."""

import re

from tests.benchmarks.measure import Row, run_rsc, time_rsc
from tests.support.servers import ROOT


def rows(options):
    audio = sorted(options.sprsound.glob("**/test2022_wav/*"))[: 3 if options.toy else None]
    assert audio, f"{options.sprsound} has no test2022_wav"
    run_rsc("export", options.run or barely_trained(options, ROOT, "ours"), exported := options.folder / "exported")
    sides = {"ours": (ROOT, exported)}
    if options.released:
        sides["theirs"] = options.released, options.released_run or barely_trained(options, options.released, "theirs")

    # These also warm the disk's cache.
    imports = {
        side: run_rsc("predict", model, "--audio", audio[0], checkout=checkout, env={"PYTHONPROFILEIMPORTTIME": "1"})
        for side, (checkout, model) in sides.items()
    }
    torch = "imports torch" if re.search(r"\| +torch$", imports["ours"], re.MULTILINE) else "no import of torch"

    for work, files in (("one recording, cold", audio[:1]), (f"{len(audio)} recordings, one core", audio)):
        found = {"ours": [], "theirs": []}
        for side in [*sides] * options.repeats:
            checkout, model = sides[side]
            seconds = time_rsc("predict", model, "--audio", *files, checkout=checkout, one_core=len(files) > 1)
            found[side].append(seconds)
        yield Row(f"rsc predict, {work}, s", "37399fc" if options.released else "", **found, note=torch)


def barely_trained(options, checkout, side):
    """What a network costs does not depend on its weights."""
    data, run = options.folder / f"predict-{side}-data", options.folder / f"predict-{side}-run"
    run_rsc("prepare", "synthetic", data, "--cycles", 345, checkout=checkout)
    short = "--train.max_steps", 1, "--score.test", "false"
    run_rsc("train", "--recipe", "best-small", "--data", data, "--out", run, *short, checkout=checkout)
    return run
