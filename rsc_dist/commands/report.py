"""Write report.html and tables/ in the folder of a run or a sweep, and print where the page is."""

from collections.abc import Sequence

from rsc_dist.cli import Parser
from rsc_dist.reports import run_report
from rsc_dist.runs.folder import RESULT, RunFolder
from rsc_dist.sweeps import report
from shards import store


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc report", __doc__)
    parser.add_argument("folder", metavar="RUN|SWEEP", help="a path or a URL")
    parser.add_argument("--copy", metavar="FILE", help="also save the page here, to open one that is in a store")
    options = parser.parse_args(argv)
    folder = RunFolder(options.folder)
    result = folder.read(RESULT)
    url = run_report.write(folder, result) if result else report.write(folder.url)
    if options.copy:
        store.write(options.copy, store.read(url))
    print(options.copy or url)
