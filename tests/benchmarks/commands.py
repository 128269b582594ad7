"""The commands around training, from the start of their process to its end."""

import shutil

from tests.benchmarks.inputs import ICBHI_RECORDINGS, icbhi_format, sprsound_format, write_corpus
from tests.benchmarks.measure import Row, in_own_process, run_rsc, time_rsc, timed
from tests.support.servers import ROOT


def rows(times, options):
    """Each checkout works on the data set and the run that it wrote itself. The two take turns."""
    count, folder = times * (28 if options.toy else ICBHI_RECORDINGS), options.folder / f"commands-{times}"
    source = write_corpus(folder / "source", count, sprsound_format)
    checkouts = {"ours": ROOT} | ({"theirs": options.released} if options.released else {})

    def row(work, words, output=None, sides=checkouts):
        found = {"ours": [], "theirs": []}
        for side in [*sides] * options.repeats:
            if output:
                shutil.rmtree(folder / side / output, ignore_errors=True)
            found[side].append(time_rsc(*words(folder / side), checkout=checkouts[side]))
        return Row(f"rsc {work}, {count} recordings, s", "37399fc" if found["theirs"] else "", **found)

    yield row("prepare", lambda own: ["prepare", "icbhi", source, own / "data"], "data")
    yield row("verify", lambda own: ["verify", own / "data"])
    for side, checkout in checkouts.items():
        short = "--recipe", "pcmcl-tiny", "--train.max_steps", 20, "--validation.share", 0
        run_rsc("train", *short, "--data", folder / side / "data", "--out", folder / side / "run", checkout=checkout)
    yield row("evaluate", lambda own: ["evaluate", own / "run", "--data", own / "data"])
    yield row("report", lambda own: ["report", own / "run"])
    yield row("export", lambda own: ["export", own / "run", own / "exported"], "exported", sides=["ours"])
    shutil.rmtree(folder)


def against_published_preparation(options):
    count, folder = 4 if options.toy else ICBHI_RECORDINGS, options.folder / "features"
    source = write_corpus(folder / "source", count, icbhi_format)
    ours = [time_rsc("prepare", "icbhi", source, folder / f"data-{number}") for number in range(options.repeats)]
    theirs, memory = in_own_process(published_preparation, source, folder / "features.pt")
    shutil.rmtree(folder)
    work = f"Corpus to ready-to-train, {count} recordings, s"
    yield Row(work, "the published preparation", [theirs], ours, f"it needs {memory / 1e9:.1f} GB")


def published_preparation(source, target):
    from tests.benchmarks import baselines

    return timed(lambda: baselines.prepare(source, target))
