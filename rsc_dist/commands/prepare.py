"""Write a corpus as WebDataset shards, with an index and a manifest."""

import argparse
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from rsc_dist.cli import Parser
from rsc_dist.commands.inspect import split_table
from rsc_dist.commands.options import add_mapping, mapping_of
from shards import source, store
from shards.console import note
from shards.corpora import icbhi, kauh, patients, sprsound, synthetic, table
from shards.corpora.names import NamePattern
from shards.cycles import Recording
from shards.dataset import Dataset
from shards.errors import Problems
from shards.prepare import SHARD_MB, prepare
from shards.survey import summarise
from shards.table_options import TableOptions, check_new_columns, check_new_labels, infer_test_share, inherit_site


def main(argv: Sequence[str]) -> None:
    options, problems = _parser().parse_args(argv), Problems()
    with ExitStack() as temporary:
        recordings = options.read(options, temporary, problems)
        stored = _get_options_to_store(options).to_dict() if options.corpus == "table" else None
        dataset = prepare(
            options.corpus, recordings, problems, options.data, options.shard_mb, add=options.add, options=stored
        )
    print(split_table(summarise(dataset)))


def _parser() -> Parser:
    parser = Parser("rsc prepare", __doc__)
    corpora = parser.add_subparsers(dest="corpus", required=True)

    def corpus(name: str, read: object, purpose: str, source: str | None) -> argparse.ArgumentParser:
        one = corpora.add_parser(name, help=purpose, description=f"Prepare {purpose}.")
        one.set_defaults(read=read, add=False)
        if source:
            one.add_argument("source", metavar="SOURCE", help=source)
        one.add_argument("data", metavar="DATA", help="where to write: a path or a URL")
        one.add_argument("--shard-mb", type=float, default=SHARD_MB, help="source audio in a shard (%(default)s)")
        return one

    anywhere = "a folder, a zip or a URL"
    corpus("icbhi", _icbhi, "the ICBHI 2017 database, from its official site or Kaggle", anywhere).add_argument(
        "--side-file",
        action="append",
        default=[],
        help="path or URL of the split, demographics or diagnosis file, if not in or beside SOURCE; repeatable",
    )
    corpus("sprsound", _sprsound, "the SPRSound database", anywhere)
    corpus("kauh", _kauh, "the recordings of King Abdullah University Hospital", anywhere)
    own = corpus("table", _table, "your own recordings", f"a CSV, TSV or .xlsx file, or {anywhere}")
    own.add_argument("--names", metavar="PATTERN", help="read columns from file names, as in '{label}/{patient}_*'")
    add_mapping(own)
    own.add_argument("--site", metavar="NAME", help="the hospital or clinic; equal ids at two sites are two people")
    own.add_argument("--add", action="store_true", help="add new recordings to DATA, with its options and its split")
    own.add_argument(
        "--test-share",
        type=float,
        help=f"with no split column; overrides train/ and test/ directories ({table.TEST_SHARE})",
    )
    own.add_argument("--seed", type=int, help="draws that split (0)")
    made_up = corpus("synthetic", _synthetic, "made-up lung sounds from two sites", None)
    made_up.add_argument("--cycles", type=int, default=synthetic.CYCLES, help="(%(default)s)")
    return parser


def _icbhi(options: argparse.Namespace, temporary: ExitStack, problems: Problems) -> list[Recording]:
    scratch = _scratch(temporary)
    named = [source.fetch(url, scratch / Path(url.partition("?")[0]).name) for url in options.side_file]
    local = store.local_path(options.source)
    root = temporary.enter_context(source.on_disk(options.source))
    return icbhi.read(root, problems, named, sorted(local.parent.glob("*.*")) if local else [])


def _sprsound(options: argparse.Namespace, temporary: ExitStack, problems: Problems) -> list[Recording]:
    return sprsound.read(temporary.enter_context(source.on_disk(options.source)), problems)


def _kauh(options: argparse.Namespace, temporary: ExitStack, problems: Problems) -> list[Recording]:
    return kauh.read(temporary.enter_context(source.on_disk(options.source)), problems)


def _table(options: argparse.Namespace, temporary: ExitStack, problems: Problems) -> list[Recording]:
    settings = _parse_table_options(options)
    dataset = Dataset.open(options.data) if options.add else None
    known = patients.of_dataset(dataset) if dataset else {}
    if dataset:
        stored = TableOptions.from_dataset(dataset)
        settings = stored.apply_overrides(settings)
        if stored.format_flags():
            note(f"Using the data set's stored options, where none is given: {stored.format_flags()}")
    path = store.local_path(options.source)
    if not (path and path.is_file() and path.suffix.lower() != ".zip"):
        path = temporary.enter_context(source.on_disk(options.source))
    recordings = table.read(
        path,
        problems,
        infer_test_share(known) if settings.test_share is None else settings.test_share,
        settings.seed or 0,
        mapping=settings.mapping,
        names=NamePattern(settings.names) if settings.names else None,
        site=options.site,
        known=known,
        use_split_directories=settings.test_share is None,
    )
    if not dataset:
        return recordings
    check_new_labels(recordings, dataset)
    if settings.may_skip_columns:
        check_new_columns(
            recordings, dataset, [*settings.mapping.columns.values(), *(["site"] if options.site else [])]
        )
    return inherit_site(recordings, dataset)


def _parse_table_options(options: argparse.Namespace) -> TableOptions:
    return TableOptions(
        mapping=mapping_of(options), names=options.names, test_share=options.test_share, seed=options.seed
    )


def _get_options_to_store(options: argparse.Namespace) -> TableOptions:
    """Of an addition's own options, only the mapping applies to later additions."""
    if options.add:
        return TableOptions.from_dataset(Dataset.open(options.data)).extend_mapping(mapping_of(options))
    return _parse_table_options(options)


def _synthetic(options: argparse.Namespace, temporary: ExitStack, problems: Problems) -> list[Recording]:
    return synthetic.make(_scratch(temporary), options.cycles)


def _scratch(temporary: ExitStack) -> Path:
    return Path(temporary.enter_context(tempfile.TemporaryDirectory(prefix="rsc-source-")))
