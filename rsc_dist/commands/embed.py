"""Write what a model's audio backbone makes of each cycle or recording, of a data set or of files, as Parquet."""

import io
from collections.abc import Sequence

import pyarrow.parquet as pq

from rsc_dist.cli import Parser
from rsc_dist.commands.options import add_files, add_runs, add_stream, mapping_of, stream_config
from rsc_dist.prediction.requests import read_requests
from shards import store
from shards.errors import require


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc embed", __doc__)
    add_runs(parser, several=False)
    parser.add_argument("--out", required=True, metavar="FILE", help="the Parquet file to write: a path or a URL")
    parser.add_argument("--data", help="a data set: a path or a URL")
    parser.add_argument("--split", help="of --data (all of them)")
    add_files(parser)
    parser.add_argument("--per", choices=("cycle", "recording"), help="what a row is (a cycle, where there are any)")
    add_stream(parser)
    options = parser.parse_args(argv)
    require(bool(options.data) != bool(options.audio or options.cycles), "give either --data, or --audio or --cycles.")
    require(options.data or not options.split, "--split is for --data.")
    require(options.out.endswith(".parquet"), "--out must be a file whose name ends in .parquet.")
    requests = read_requests(options.audio, options.cycles, {}, mapping_of(options))

    from rsc_dist.models.allocator import reuse_freed_memory
    from rsc_dist.prediction.embeddings import embed_data, embed_files
    from rsc_dist.prediction.loading import load_on_device

    reuse_freed_memory()
    model = load_on_device(options.run, options.backbone)
    if options.data:
        table = embed_data(model, options.data, options.split, options.per, stream_config(options))
    else:
        table = embed_files(model, requests, options.per)
    pq.write_table(table, file := io.BytesIO())
    store.write(options.out, file.getvalue())
    print(f"Wrote {len(table)} embeddings of {model.net.audio_encoder.width} numbers each")
