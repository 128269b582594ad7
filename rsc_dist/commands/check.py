"""Test this machine's GPUs with every recipe, and write a report that is safe to share. It needs no network."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rsc_dist.checks import report
from rsc_dist.checks.bench import Bench
from rsc_dist.cli import Parser
from rsc_dist.engine.world import World
from shards import store
from shards.errors import Failure, UserError, require, suggest


def main(argv: Sequence[str]) -> None:
    checks, parser = report.all_checks(), Parser("rsc check", __doc__)
    parser.add_argument("--out", default="rsc-check.json", help="the report's file (%(default)s)")
    parser.add_argument("--only", nargs="+", default=list(checks), metavar="NAME", help=f"of: {', '.join(checks)}")
    parser.add_argument("--minutes", type=float, default=9, help="start no check after this long (%(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="with no GPU, run on the CPU with narrow weights")
    options = parser.parse_args(argv)
    for name in options.only:
        require(name in checks, f"there is no check {name}. {suggest(name, checks)}")

    deadline = time.monotonic() + 60 * options.minutes
    results: dict[str, Any] = {name: {"state": "not run"} for name in options.only}
    content = {"format": report.FORMAT, "machine": report.machine(), "checks": results}
    try:
        world = World()
        require(world.device.type == "cuda" or options.rehearse, "torch sees no GPU. --rehearse runs on the CPU.")
    except UserError as error:
        store.write_json(options.out, content | {"checks": {"gpu": report.failure(error)}})
        raise
    content["rehearsal"] = world.device.type != "cuda"
    store.write_json(options.out, content)
    with tempfile.TemporaryDirectory(prefix="rsc-check-") as scratch:
        bench = Bench(Path(scratch), world)
        for name in results:
            if time.monotonic() < deadline:
                results[name] = report.outcome(checks[name], bench)
                store.write_json(options.out, content)  # after each, in case the next one takes the process down
            print(_line(name, results[name]), flush=True)

    print(f"The report is in {options.out}. It holds no recordings, paths or credentials.")
    if failed := [name for name, result in results.items() if result["state"] == "failed"]:
        raise Failure(f"these checks failed: {', '.join(failed)}. Please send us the report.")
    if late := [name for name, result in results.items() if result["state"] == "not run"]:
        raise Failure(f"the time ran out. Run the rest with another --out and --only {' '.join(late)}")


def _line(name: str, result: dict[str, Any]) -> str:
    measured = "; ".join(f"{key}: {value}" for key, value in result.get("measured", {}).items())
    return f"{name:22}{result['state']:9}{result.get('reason', measured)}".rstrip()
