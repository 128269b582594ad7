"""Train a model, choose it on validation, and score it. The same command resumes a run that was cut off."""

from collections.abc import Sequence

from rsc_dist.cli import Parser
from rsc_dist.reports.scores import score_table, warnings
from rsc_dist.settings import recipe
from shards.errors import require


def main(argv: Sequence[str]) -> None:
    config, _ = recipe.parse(argv, Parser("rsc train", __doc__))
    require(config.data, "give a data set with --data.")
    require(config.out, "give the run's folder with --out.")

    from rsc_dist.engine.run import train
    from rsc_dist.engine.world import World

    with World() as world:
        result = train(config, world)
    if world.is_main_process:
        print(score_table(result["scores"]), *warnings(result["scores"]), sep="\n")
        for name, best in result.get("best_on_test", {}).items():
            print(f"Best on {name}, for comparison with the papers only: {best['score']:.2f} (epoch {best['epoch']})")
