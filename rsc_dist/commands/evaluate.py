"""Score a saved model, or the ensemble of several, on a split of any data set."""

import json
from collections.abc import Sequence

from rsc_dist.cli import Parser
from rsc_dist.commands.options import add_runs, add_stream, stream_config
from rsc_dist.reports import scores as tables
from shards import store
from shards.console import note


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc evaluate", __doc__)
    add_runs(parser)
    parser.add_argument("--data", required=True, help="a path or a URL")
    parser.add_argument("--split", default="test", help="(%(default)s)")
    parser.add_argument("--per", choices=("cycle", "recording"), help="score only these")
    parser.add_argument("--predictions", metavar="FILE", help="also write a CSV with the rows of the first set")
    parser.add_argument("--json", action="store_true", help="print JSON, shaped like result.json")
    add_stream(parser)
    options = parser.parse_args(argv)
    stream = stream_config(options)

    from rsc_dist.models.allocator import reuse_freed_memory
    from rsc_dist.prediction.evaluation import evaluate
    from rsc_dist.reports.predictions import predictions_csv

    reuse_freed_memory()
    sets = evaluate(
        options.runs, options.data, options.split, per=options.per, stream=stream, backbone=options.backbone
    )
    scores = {name: entry for name, (entry, _) in sets.items()}
    if options.predictions:
        store.write(options.predictions, predictions_csv(sets[options.split][1]).encode())
    if options.json:
        print(json.dumps({"scores": scores}, indent=2))
        for line in tables.warnings(scores):
            note(line)
        return
    shown = [tables.score_table(scores), tables.further_table(scores), tables.class_table(scores)]
    shown.append(tables.subgroup_table(scores[options.split]))
    print(shown[0], *tables.warnings(scores), *shown[1:], "\n".join(tables.explanations(*shown)), sep="\n\n")
