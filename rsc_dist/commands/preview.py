"""Show the examples that the loader yields for the first steps of a run."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rsc_dist.cli import Parser
from rsc_dist.reports.tables import Table
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from shards.errors import require

if TYPE_CHECKING:
    from rsc_dist.stream.batches import Batch
    from rsc_dist.stream.catalog import Catalog


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc preview", __doc__)
    parser.add_argument("--steps", type=int, default=1, help="steps to show (%(default)s)")
    parser.add_argument("--rank", type=int, default=0, help="show this rank's part of each batch (%(default)s)")
    parser.add_argument("--world", type=int, default=1, help="number of ranks (%(default)s)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each example")
    config, options = recipe.parse(argv, parser)
    require(options.steps > 0, "--steps must be above 0.")
    require(0 <= options.rank < options.world, "--rank must be from 0 to --world minus 1.")

    found = examples(config, options.steps, options.rank, options.world)
    if options.json:
        for example in found:
            print(json.dumps(example))
        return
    rows = [{name: _text(name, value) for name, value in example.items() if name != "anchor"} for example in found]
    print(Table(list(rows[0]), [list(row.values()) for row in rows], text_columns=len(rows[0])))


def examples(config: Config, steps: int, rank: int, world: int) -> Iterator[dict[str, Any]]:
    from rsc_dist.stream.data import batch_maker, model_inputs, open_data
    from rsc_dist.stream.loader import Loader

    data = open_data(replace(config, score=replace(config.score, test=False)))
    plan, maker = data.plan, batch_maker(config, data, model_inputs(config, {}), {})
    with Loader(maker, config.stream, plan, rank=rank, world=world) as loader:
        for step, micro_batches in enumerate(loader.training(range(min(steps, plan.steps)))):
            for batch in micro_batches:
                for at in range(len(batch.audio)):
                    yield {"step": step, "epoch": step // plan.steps_per_epoch} | _describe(batch, at, data.catalog)


def _describe(batch: "Batch", at: int, catalog: "Catalog") -> dict[str, Any]:
    assert batch.draws and batch.target is not None and batch.metadata is not None
    rows = batch.draws.cycles(at)
    return {
        "keys": [catalog.key[row].as_py() for row in rows],
        "anchor": catalog.key[batch.draws.anchor[at]].as_py(),
        "patients": [catalog.patient_name(row) for row in rows],
        "labels": [catalog.column(catalog.task.column).at(row) for row in rows],
        "target": None if batch.annotations and not batch.annotations.weight[at] else batch.target[at].tolist(),
        **{name: int(known.target[at]) if known.weight[at] else None for name, known in batch.metadata.items()},
        **{"prompt" if name == "text" else f"{name}_prompt": texts[at] for name, texts in batch.prompts.items()},
    }


def _text(name: str, value: Any) -> Any:
    return " + ".join(map(str, value)) if name in ("keys", "patients", "labels") else value
