"""Write a model, or the ensemble of several, to hand over: its weights, model.onnx and a model card."""

from collections.abc import Sequence

from rsc_dist.cli import Parser
from rsc_dist.commands.options import add_runs


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc export", __doc__)
    add_runs(parser)
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder: a path or a URL")
    parser.add_argument(
        "--per", choices=("recording", "cycle"), default="recording", help="what model.onnx classifies (%(default)s)"
    )
    parser.add_argument(
        "--audio-digests",
        action="store_true",
        help="include digests of the training and calibration audio, which reveal whether a recording was used",
    )
    options = parser.parse_args(argv)

    from rsc_dist.prediction.export.folder import export

    difference = export(options.runs, options.folder, options.backbone, options.per, options.audio_digests)
    print(f"Exported. The graph agrees with the model within {difference:.1g}.")
