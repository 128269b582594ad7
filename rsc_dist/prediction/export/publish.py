"""Copy a staged export to its destination, safely under concurrent exports and kills.

The first export creates a marker with the digest of its content. Only an export with the same digest may write beside
that marker, so a retry completes a killed export and two different exports never mix. The manifest is written last.
"""

import json
from pathlib import Path
from typing import Any

from rsc_dist.runs.sources import GRAPH, MANIFEST, UNFINISHED_MARKER
from shards import store
from shards.dataset import file_sha256, sha256
from shards.errors import UserError, require

CARD = "README.md"


def check_destination(output_directory: str) -> None:
    """Require a directory that is empty or holds an unfinished export."""
    names = store.sizes(output_directory, recursive=True)
    require(not names or UNFINISHED_MARKER in names, _describe_not_empty(output_directory))


def publish_export(staging_directory: Path, output_directory: str, manifest: dict[str, Any]) -> None:
    """Copy the files, and write `manifest` with the digest of the stored graph."""
    paths = sorted(path for path in staging_directory.rglob("*") if path.is_file())
    files = {path.relative_to(staging_directory).as_posix(): path for path in paths}
    # The graph and the card are derived from the other files, and need not be identical from one export to the next.
    digests = {name: file_sha256(path) for name, path in files.items() if name not in (GRAPH, CARD)}
    _claim_directory(output_directory, sha256(json.dumps([manifest, digests]).encode()))

    graph_url = store.join(output_directory, GRAPH)
    graph_path = files.pop(GRAPH)
    graph_digest = file_sha256(graph_path) if store.create(graph_url, graph_path) else sha256(store.read(graph_url))
    for name, path in files.items():  # sorted, so a model's calibration.json precedes its config.json
        store.create(store.join(output_directory, name), path)
    store.create(store.join(output_directory, MANIFEST), store.json_bytes(manifest | {"sha256": graph_digest}))
    store.remove(store.join(output_directory, UNFINISHED_MARKER))
    store.remove_drafts(output_directory)


def _claim_directory(output_directory: str, content_digest: str) -> None:
    marker_url = store.join(output_directory, UNFINISHED_MARKER)
    marker = store.json_bytes({"content": content_digest})
    is_retry = store.read_json(marker_url) == json.loads(marker)
    require(
        is_retry or store.create(marker_url, marker),
        f"{output_directory} holds an unfinished export of other models or options. Export to a new directory, or "
        "delete this one if that export is no longer running.",
    )
    # An export removes its marker only after writing its manifest, so this detects one that finished in the meantime.
    if not is_retry and store.exists(store.join(output_directory, MANIFEST)):
        store.remove(marker_url)
        raise UserError(_describe_not_empty(output_directory))


def _describe_not_empty(output_directory: str) -> str:
    return f"{output_directory} is not empty. Export to a new directory."
