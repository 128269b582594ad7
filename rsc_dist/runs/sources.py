"""What users may name as a model: a run, a copied model/ folder, an export, or an export's hub name. Free of torch."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from shards import store
from shards.console import note
from shards.errors import StoreDown, UserError, require

FORMAT = 2
GRAPH, MANIFEST = "model.onnx", "export.json"
UNFINISHED_MARKER = "unfinished-export.json"


def fetch(source: str) -> str:
    """The folder that `source` names. A mistyped path below a folder that exists is not taken for a hub name."""
    if Path(source).parent.exists():
        return source
    from rsc_dist.settings.models import is_hub_name  # the settings are slow to import

    return _download(source) if is_hub_name(source) else source


def members(sources: Sequence[str]) -> list[str]:
    """A folder for each model, since an export may hold an ensemble."""
    found = []
    for folder in map(fetch, sources):
        count = (read_manifest(folder) or {}).get("models", 1)
        found += [member_folder(folder, number, count) for number in range(1, count + 1)]
    return found


def member_folder(export: str, number: int, count: int) -> str:
    return export if count == 1 else store.join(export, f"model-{number}")


def read_manifest(folder: str) -> dict[str, Any] | None:
    """None unless the folder is an export."""
    manifest = store.read_json(store.join(folder, MANIFEST))
    if manifest is None:
        require(
            not store.exists(store.join(folder, UNFINISHED_MARKER)),
            f"{folder} is an unfinished export. Run the same `rsc export` again to complete it.",
        )
        return None
    require(
        isinstance(manifest, dict) and manifest.get("format") in range(1, FORMAT + 1),
        f"{folder} is not an export of a format from 1 to {FORMAT}. Upgrade rsc-dist.",
    )
    return manifest


@cache
def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download, snapshot_download

    from rsc_dist.models.hub_outage import is_hub_outage

    note(f"There is no folder {name}, so it is sought on the Hugging Face hub")
    try:
        hf_hub_download(name, MANIFEST)  # before the gigabytes of a repository that is no export
        return snapshot_download(name)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if is_hub_outage(error, name):
            raise StoreDown(
                f"{name} is not a directory, and the hub is unreachable ({cause}). Check the path, or run the same "
                "command later."
            ) from None
        raise UserError(f"{name} is not a folder, and the hub gives no export of that name ({cause}).") from None
