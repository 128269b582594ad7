"""rsc-dist beside its baselines, as a Markdown table: python -m tests.benchmarks.speed ROW...

docs/benchmarks.md describes each row.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from rsc_dist.reports.tables import Table
from tests.benchmarks import accuracy, commands, predict, steps, streaming, sweep
from tests.benchmarks.measure import Row

ROWS = {
    "features": commands.against_published_preparation,
    "clap": partial(streaming.rows, "bts-card"),
    "pairs": partial(streaming.rows, "pcmcl-beats"),
    **{name: partial(steps.training, name) for name in ("bts-card", "pcmcl-beats", "pcmcl-ast")},
    "score": steps.scoring,
    "predict": predict.rows,
    "accuracy": accuracy.rows,
    "sweep": sweep.rows,
    "commands": partial(commands.rows, 1),
    "commands-10x": partial(commands.rows, 10),
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--repeats", type=int, default=3, help="of each side (%(default)s)")
    parser.add_argument("--released", type=Path, help="a checkout of 37399fc, for predict and commands to compare with")
    parser.add_argument("--sprsound", type=Path, help="the SPRSound corpus, which predict and accuracy need")
    parser.add_argument("--run", type=Path, help="a best-small run for predict; by default one of a single step")
    parser.add_argument("--released-run", type=Path, help="the same, trained by --released")
    parser.add_argument("--modes", nargs="+", choices=steps.STEP_MODES, default=["eager"], help="of training steps")
    parser.add_argument("--toy", action="store_true", help="rehearse at a size whose figures mean nothing")
    options = parser.parse_args()
    if {"predict", "accuracy"} & set(options.rows) and not options.sprsound:
        parser.error("predict and accuracy need --sprsound")
    if options.released and not (options.released / "rsc_dist").is_dir():
        parser.error(f"{options.released} is not a checkout of rsc-dist")
    return options


def main():
    options, lines = parse(), []
    with tempfile.TemporaryDirectory(prefix="rsc-benchmark-") as scratch:
        options.folder = Path(scratch)
        for name in options.rows:
            started = time.monotonic()
            for row in ROWS[name](options):
                lines.append(row.cells())
                print(*lines[-1], sep=" | ", file=sys.stderr)
            print(f"{name} took {(time.monotonic() - started) / 60:.1f} minutes", file=sys.stderr)
    print(Table(Row.HEADER, lines, text_columns=2).markdown())


if __name__ == "__main__":
    main()
