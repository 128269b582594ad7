"""Options that several commands share."""

import argparse
from pathlib import Path

from rsc_dist.settings.stream import StreamConfig
from shards.corpora.mapping import Mapping


def add_runs(parser: argparse.ArgumentParser, several: bool = True) -> None:
    purpose = "a run, a model's folder, or an export's folder or hub name"
    if several:
        parser.add_argument("runs", nargs="+", metavar="RUN", help=f"{purpose}; several make an ensemble")
    else:
        parser.add_argument("run", metavar="RUN", help=purpose)
    parser.add_argument(
        "--audio.backbone",
        dest="backbone",
        metavar="MODULE.CLASS",
        help="allow importing this class, for a model with a backbone of your own",
    )


def add_stream(parser: argparse.ArgumentParser) -> None:
    for name, kind in (("workers", int), ("cache", str), ("cache_gb", float)):
        default = getattr(StreamConfig(), name)
        parser.add_argument(f"--stream.{name}", dest=name, type=kind, default=default, help="as for `rsc train`")


def stream_config(options: argparse.Namespace) -> StreamConfig:
    return StreamConfig(workers=options.workers, cache=options.cache, cache_gb=options.cache_gb)


def add_files(parser: argparse.ArgumentParser) -> None:
    """The options for `read_requests`."""
    parser.add_argument("--audio", nargs="+", action="extend", default=[], metavar="FILE", help="files or folders")
    parser.add_argument(
        "--cycles",
        type=Path,
        metavar="FILE",
        help="a table with start and end, and optionally audio, label and metadata; or an annotation file",
    )
    add_mapping(parser)


def add_mapping(parser: argparse.ArgumentParser) -> None:
    """The options that `mapping_of` reads."""
    for name, example in (("column", "MRN=patient"), ("label", "Crep=crackle")):
        purpose = f"what a {name} of yours means, as in {example}; `skip` leaves it out; repeatable"
        parser.add_argument(f"--{name}", action="append", default=[], metavar="YOURS=OURS", help=purpose)
    parser.add_argument("--mapping", type=Path, metavar="FILE", help="the same as YAML, under columns: and labels:")


def mapping_of(options: argparse.Namespace) -> Mapping:
    return Mapping.load(options.mapping, options.column, options.label)
