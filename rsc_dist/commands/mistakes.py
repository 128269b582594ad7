"""Write a page of a run's most confident errors, each with its spectrogram and a player. It holds patients' audio."""

from collections.abc import Sequence
from pathlib import PurePath

from rsc_dist.cli import Parser
from rsc_dist.reports.page import REPORT
from rsc_dist.runs.folder import RESULT, RunFolder
from rsc_dist.settings.stream import StreamConfig
from shards import store
from shards.errors import require, without_secrets

MOST_ERRORS = 50


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc mistakes", __doc__)
    parser.add_argument("run", metavar="RUN", help="a finished run")
    parser.add_argument("file", metavar="FILE", help="the page to write, such as mistakes.html")
    parser.add_argument("--set", default="validation", help="validation (the default), test or ood")
    parser.add_argument("--count", type=int, default=12, help="errors of cycles, and of recordings (%(default)s)")
    parser.add_argument(
        "--data", action="append", default=[], help="where that set's data is, if it has moved; repeatable"
    )
    parser.add_argument("--stream.cache", dest="cache", help="as for `rsc train`")
    options = parser.parse_args(argv)
    require(1 <= options.count <= MOST_ERRORS, f"--count must be from 1 to {MOST_ERRORS}.")
    name = PurePath(options.file).name.lower()
    require(name.endswith(".html") and name != REPORT, f"FILE must end in .html, and may not be a {REPORT}.")
    folder = RunFolder(options.run)
    result = folder.read(RESULT)
    require(result, f"{options.run} is not a finished run.")

    from rsc_dist.reports import mistakes
    from rsc_dist.stream.splits import RECORDINGS

    sets = [name for name in result["scores"] if not name.endswith(RECORDINGS)]
    require(sets, f"{options.run} has scored nothing.")
    require(options.set in sets, f"{options.run} has no {options.set} set. Give --set {' or '.join(sets)}.")
    html = mistakes.render(folder, result, options.set, options.count, options.data, StreamConfig(cache=options.cache))
    store.write(options.file, html.encode())
    print(without_secrets(options.file))
