"""Label recordings: a verdict for each with its events, or the class of each cycle whose times are given."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rsc_dist.cli import Parser
from rsc_dist.commands.options import add_files, add_runs, mapping_of
from rsc_dist.reports.tables import Table, printable
from shards import store
from shards.console import progress
from shards.errors import Problems, require

if TYPE_CHECKING:
    from rsc_dist.prediction.findings import Findings

METADATA = {"age": "in years", "sex": "M or F", "location": "on the chest", "device": "the stethoscope"}


def main(argv: Sequence[str]) -> None:
    options = _options(argv)

    from rsc_dist.models.allocator import reuse_freed_memory
    from rsc_dist.prediction.findings import Findings
    from rsc_dist.prediction.loading import load_predictor
    from rsc_dist.prediction.requests import read_requests

    given = {name: getattr(options, name) or "" for name in METADATA}
    requests = read_requests(options.audio, options.cycles, given, mapping_of(options))
    reuse_freed_memory()
    predictor = load_predictor(options.runs, options.backbone)
    longest = predictor.clip_seconds
    window = longest if options.window is None else options.window
    require(0.5 <= window <= longest, f"--window must be from 0.5 s to {longest:g} s.")
    cycles = [span for request in requests for span in request.cycles]
    wants_rows = options.per or options.csv or options.json or options.window or cycles
    if options.plot or not options.per:
        predictor.note_cropped(cycles)

    rows, lines, drawn, problems = [], [], set[str](), Problems()
    with progress("Labelling", len(requests)) as advance:
        for number, request in enumerate(requests, 1):
            with problems.at(request.path), Findings.open(predictor, request, window) as findings:
                if wants_rows:
                    rows += _rows(findings, options.per)
                else:
                    lines += _summary(findings)
                if options.plot:
                    name = f"{request.path.stem}-{number}" if request.path.stem in drawn else request.path.stem
                    drawn.add(name)
                    store.write(store.join(options.plot, f"{name}.png"), findings.picture())
            advance()
    table = Table(["file", "start", "end", "predicted", *predictor.task.classes], rows)
    if options.json:
        print(json.dumps([dict(zip(table.header, row, strict=True)) for row in rows], indent=2))
    elif wants_rows:
        print(table.csv().rstrip("\n") if options.csv else table)
    elif lines:
        print(*map(printable, lines), sep="\n")
    problems.raise_any()


def _rows(findings: "Findings", per: str | None) -> list[list[object]]:
    classes, path = findings.predictor.task.classes, str(findings.request.path)
    return [
        [path, round(start, 4), round(end, 4), said.label, *((said.probabilities or {}).get(name) for name in classes)]
        for start, end, said in findings.per(per)
    ]


def _summary(findings: "Findings") -> list[str]:
    """The verdict, and below it a line for each event."""
    verdict, normal = findings.verdict, findings.predictor.task.classes[0]
    chance = f" (probability of abnormal {1 - verdict.probabilities[normal]:.2f})" if verdict.probabilities else ""
    events = [f"  {event.start:6.1f} to {event.end:5.1f} s  {event.label}" for event in verdict.events]
    return [f"{findings.request.path}: {verdict.label}{chance}", *events]


def _options(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser("rsc predict", __doc__)
    add_runs(parser)
    add_files(parser)
    for name, meaning in METADATA.items():
        parser.add_argument(f"--{name}", help=meaning)
    parser.add_argument("--per", choices=("recording", "event", "window"), help="print a table with a row for each")
    parser.add_argument("--window", type=float, help="seconds in a window (the model's clip)")
    parser.add_argument("--plot", metavar="FOLDER", help="draw each recording with its findings, as a PNG here")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--csv", action="store_true", help="print CSV; with no --per, of cycles or windows")
    formats.add_argument("--json", action="store_true", help="print JSON, with the same rows")

    options = parser.parse_args(argv)
    require(options.audio or options.cycles, "give recordings with --audio, or a table of them with --cycles.")
    require(
        not re.fullmatch(r"cpu|mps|gpu|cuda(:\d+)?", options.device or ""),
        "--device is the stethoscope. A GPU is used if there is one; CUDA_VISIBLE_DEVICES chooses it.",
    )
    require(not (options.plot and Path(options.plot).is_file()), f"--plot takes a folder; {options.plot} is a file.")
    require(
        options.window is None or options.per in (None, "window"),
        "--window is for rows of windows. A verdict and its events always use the model's own clip.",
    )
    return options
