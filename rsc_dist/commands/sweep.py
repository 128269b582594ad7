"""Run a sweep here, submit it to Kubernetes, or see how it stands. Any --section.key VALUE applies to every run."""

import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from rsc_dist.cli import Parser
from rsc_dist.reports.tables import Table
from rsc_dist.settings import recipe
from rsc_dist.sweeps import grid, kubernetes
from rsc_dist.sweeps.status import check_folders, standings
from shards import store
from shards.console import note
from shards.dataset import MANIFEST
from shards.errors import Crashed, require


def main(argv: Sequence[str]) -> None:
    options, rest = _parser().parse_known_args(argv)
    if options.action == "work":
        from rsc_dist.sweeps.worker import work

        return work(options.plan, options.index, options.processes)

    require(all("=" in pair for pair in options.weights), "--weights must be BACKBONE=SOURCE.")
    weights = dict(pair.split("=", 1) for pair in options.weights)
    sweep = grid.read(options.file, options.out, recipe.overrides(rest), weights)
    if options.action == "status":
        check_folders(sweep.out, _with_data_at_hand(sweep), lambda name: sweep.runs[name])
        return _print_status(sweep, options.json)
    require(all(config.data for config in sweep.runs.values()), "give a data set with --data.")
    if options.action == "render":
        given = {setting.name: getattr(options, setting.name) for setting in fields(kubernetes.Cluster)}
        cluster = kubernetes.Cluster(**{name: value for name, value in given.items() if value is not None})
        print(yaml.safe_dump_all(kubernetes.manifests(sweep, cluster), sort_keys=False), end="")
    else:
        _run(sweep, options.per_gpu)


def _run(sweep: grid.Sweep, per_gpu: int) -> None:
    from rsc_dist.sweeps import local, report

    require(per_gpu > 0, "--per-gpu must be above 0.")
    failed = local.run(sweep, per_gpu)
    _print_status(sweep, as_json=False)
    note(f"The report is {report.write(sweep.out)}")
    if failed:
        raise Crashed(f"{failed} of {len(sweep.runs)} runs did not finish. The same command tries them again.")


def _with_data_at_hand(sweep: grid.Sweep) -> list[str]:
    """`status` needs no --data, and the data may be on a volume that only the Pods have."""
    urls = {url for config in sweep.runs.values() for url in [*config.data, config.ood] if url}
    at_hand = all(store.exists(store.join(url, MANIFEST)) for url in urls)
    return [name for name, config in sweep.runs.items() if config.data and at_hand]


def _print_status(sweep: grid.Sweep, as_json: bool) -> None:
    lines: list[dict[str, Any]] = []
    for name, one in standings(sweep.out, sweep.runs).items():
        scores = {scored: found["score"] for scored, found in one.result["scores"].items()} if one.result else {}
        about = {"run": name, "variant": sweep.title_of(name), "state": one.state, "step": one.step, "steps": one.steps}
        lines.append(about | {"scores": scores, "error": one.error})
    if as_json:
        print(json.dumps(lines, indent=2))
        return
    sets = ("validation", "test", "ood")
    rows = [
        [x["run"], x["variant"], x["state"], x["steps"] and f"{x['step']}/{x['steps']}", *map(x["scores"].get, sets)]
        for x in lines
    ]
    print(Table(["run", "variant", "state", "steps", *sets], rows, text_columns=3))
    for line in lines:
        if line["error"]:
            print(f"\n{line['run']} failed: {line['error']}")


def _parser() -> Parser:
    parser = Parser("rsc sweep", __doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    run = actions.add_parser("run", help="run it on this machine, and write its report")
    render = actions.add_parser("render", help="print its Kubernetes Job, for `kubectl apply -f -`")
    status = actions.add_parser("status", help="show how each run stands")
    for action in (run, render, status):
        action.description = "Also takes --data, --ood and any --section.key VALUE of `rsc train`, for every run."
        action.add_argument("file", metavar="FILE", help="the sweep file")
        action.add_argument("--out", required=True, metavar="SWEEP", help="the sweep's folder: a path or a URL")
        action.add_argument(
            "--weights",
            action="append",
            default=[],
            metavar="BACKBONE=SOURCE",
            help="where one backbone's weights lie, as in beats=s3://...; repeatable",
        )
    run.add_argument("--per-gpu", type=int, default=1, help="runs at once on each GPU, or else on the CPU (1)")
    status.add_argument("--json", action="store_true", help="print JSON")

    default = kubernetes.Cluster()
    render.add_argument("--image", help=f"built from k8s/Dockerfile ({default.image})")
    render.add_argument("--namespace", help="(that of kubectl)")
    render.add_argument("--parallelism", type=int, help=f"runs at once ({default.parallelism})")
    render.add_argument("--gpus", type=int, help=f"for each run ({default.gpus})")
    render.add_argument("--cpu", help=f"for each run ({default.cpu})")
    render.add_argument("--memory", help=f"for each run ({default.memory})")
    render.add_argument("--retries", type=int, help=f"for each run, not counting pre-emption ({default.retries})")
    render.add_argument("--node-selector", action="append", metavar="KEY=VALUE", help="repeatable")
    render.add_argument("--toleration", action="append", metavar="KEY[=VALUE][:EFFECT]", help="repeatable")
    render.add_argument("--runtime-class", help="the RuntimeClass that gives Pods their GPUs, as nvidia on k3s")
    render.add_argument("--secret", help=f"a Secret with the AWS_* variables ({default.secret})")
    render.add_argument("--service-account", help="one that may use the store, which makes the Secret optional")
    render.add_argument("--claim", help=f"a PersistentVolumeClaim for data, weights or runs, at {kubernetes.SHARED}")

    work = actions.add_parser("work", help="do one run of a rendered sweep, as its Pods do")
    work.add_argument("plan", type=Path)
    work.add_argument("--index", type=int, required=True)
    work.add_argument("--processes", type=int, default=1)
    return parser
