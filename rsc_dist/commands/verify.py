"""Check every file of a data set against the manifest, and every sample against the index."""

from collections.abc import Sequence

from rsc_dist.cli import Parser
from shards.dataset import Dataset
from shards.verify import verify


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc verify", __doc__)
    parser.add_argument("data", metavar="DATA", help="a path or a URL")
    dataset = Dataset.open(parser.parse_args(argv).data)
    samples = verify(dataset)
    files = len(dataset.files | dataset.recording_files)
    print(f"All {files} files match the manifest, and all {samples} samples match the indexes.")
