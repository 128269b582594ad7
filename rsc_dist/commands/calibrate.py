"""Fit a model's probabilities and its threshold on labelled data, and store them with the model. Not for exports."""

from collections.abc import Sequence

from rsc_dist.cli import Parser
from rsc_dist.commands.options import add_runs, add_stream, stream_config
from rsc_dist.reports import scores as tables
from shards.console import note
from shards.errors import require


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc calibrate", __doc__)
    add_runs(parser, several=False)
    point = parser.add_mutually_exclusive_group(required=True)
    point.add_argument("--sensitivity", type=float, help="percent of the abnormal ones to find")
    point.add_argument("--specificity", type=float, help="percent of the normal ones to clear")
    parser.add_argument("--data", help="a site's own labelled data set (by default, the run's validation patients)")
    parser.add_argument("--split", default="train", help="of --data (%(default)s)")
    parser.add_argument("--per", choices=("cycle", "recording"), help="(whichever the model was trained on)")
    add_stream(parser)
    options = parser.parse_args(argv)
    measure = "specificity" if options.sensitivity is None else "sensitivity"
    require(0 < (target := getattr(options, measure)) <= 100, f"--{measure} must be above 0 and at most 100.")
    require(target > 1, f"--{measure} is in percent, as in 90.")

    from rsc_dist.prediction.operating_point import fit_operating_point

    where = {"data": options.data, "split": options.split, "per": options.per, "backbone": options.backbone}
    threshold, entry = fit_operating_point(options.run, measure, target, stream_config(options), **where)
    scores = {"fitted on": entry}
    print(tables.score_table(scores), *tables.warnings(scores), sep="\n")
    note(f"Stored: {tables.unit(entry)} are abnormal from a probability of {threshold:.3f}")
    if tables.unit(entry) == "cycles":
        note("The verdict of a whole recording has a threshold of its own. Set that with --per recording")
    note("These figures are of the data that set the threshold. Check them on other patients with `rsc evaluate`")
