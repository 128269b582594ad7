"""Classes that a recipe names by import path, with typed arguments.

Building a Config imports nothing, so the settings in a stored file can be read safely.
"""

import argparse
import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import jsonargparse

from shards.dataset import sha256
from shards.errors import UserError, require

_CONTAINERS = (Union, UnionType, list, tuple, Sequence, dict)


def is_import_path(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"([^\W\d]\w*\.)+[^\W\d]\w*", text))


def import_class[T](path: str, base: type[T]) -> type[T]:
    """`path` is MODULE.CLASS."""
    _source_file(path)
    try:
        found = pkgutil.resolve_name(":".join(path.rsplit(".", 1)))
    except (ImportError, AttributeError) as error:
        raise UserError(f"cannot import {path}: {error}.") from None
    require(isinstance(found, type) and issubclass(found, base), f"{path} must be a subclass of api.{base.__name__}.")
    return found


def typed_arguments(kind: type, given: Mapping[str, Any], positional: int) -> dict[str, Any]:
    """`given`, checked against the annotations of the parameters that follow the first `positional` ones."""
    hints = get_type_hints(inspect.getattr_static(kind, "__init__"))
    for name in given:
        require(
            _is_plain(hints.get(name)),
            f"{kind.__name__} has no argument {name} that is annotated as a number, text or bool, or as a list or "
            "dict of those.",
        )
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, skip={positional}, fail_untyped=False)
    try:
        return parser.parse_object(dict(given)).as_dict()
    except argparse.ArgumentError as error:
        cause = " ".join(str(error).replace("Parser key", "bad value for").split())
        raise UserError(f"the arguments of {kind.__name__} are wrong: {cause}") from None


def source_digest(path: str) -> str:
    """Of the whole file that holds the class."""
    return sha256(_source_file(path).read_bytes())[:16]


def _is_plain(hint: Any) -> bool:
    """For any other type, jsonargparse would import a class that the value names, and the value may be stored."""
    if origin := get_origin(hint):
        parts = [part for part in get_args(hint) if part is not ...]
        return origin is Literal or (origin in _CONTAINERS and bool(parts) and all(map(_is_plain, parts)))
    return isinstance(hint, type) and issubclass(hint, int | float | str | None)


def _source_file(path: str) -> Path:
    """A module is looked for among the installed ones, and then in the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    module = path.rpartition(".")[0]
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if not (spec and spec.origin and spec.has_location):
        raise UserError(f"there is no module {module} for {path}. Install it, or run from the folder that has it.")
    return Path(spec.origin)
