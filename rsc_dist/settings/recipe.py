"""From a recipe and overrides to a checked Config, and back to YAML."""

import argparse
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from rsc_dist.settings.config import Config
from shards import store
from shards.errors import UserError, require, suggest, without_secrets

SHIPPED = Path(__file__).parents[1] / "recipes"
MOST_BYTES = 1_000_000
MOST_DEPTH = 10
"""For sections within sections, and for recipes that extend recipes."""
OPEN_SECTIONS = ("objectives.", "audio.args.")
"""Their keys are the user's own. The values are checked when the class that takes them is imported."""


def shipped() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load(recipe: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """A shipped recipe's name or a YAML file, with overrides."""
    return build(read(recipe) | dict(flatten(overrides or {})))


def changed(config: Config, *, machine: bool = True) -> dict[str, Any]:
    """The settings that are not at their defaults, by dotted key."""
    defaults = Config().settings()
    return {key: value for key, value in config.settings(machine=machine).items() if value != defaults[key]}


def relative(url: str, beside: str) -> str:
    """A URL that the file at `beside` names."""
    return url if url.startswith(("/", "~")) or "://" in url else beside[: beside.rfind("/") + 1] + url


def build(settings: Mapping[str, Any]) -> Config:
    """The defaults, with `settings` by dotted key. Values may be text, as on a command line."""
    defaults, parser, given = Config().settings(), _parser(), dict(flatten(settings))
    objectives, arguments = (_nested(given, prefix) for prefix in OPEN_SECTIONS)
    settings = {key: value for key, value in given.items() if not f"{key}.".startswith(OPEN_SECTIONS)}
    empty = {key.rpartition(".")[0] for key in defaults if settings.get(key.rpartition(".")[0], {}) is None}
    settings = {key: value for key, value in settings.items() if key not in empty}  # as `score:` with nothing below
    for key, value in settings.items():
        if key not in defaults:
            raise UserError(f"there is no setting {key}. {_nearest(key, list(defaults))}")
        require(value is not None or defaults[key] is None, f"{key} needs a value.")
    settings = {key: _listed(value) if isinstance(defaults[key], list) else value for key, value in settings.items()}
    try:
        config = Config(**parser.instantiate(parser.parse_object(settings)))
    except argparse.ArgumentError as error:
        raise UserError(" ".join(str(error).replace("Parser key", "bad value for").split())) from None
    return replace(config, objectives=objectives, audio=replace(config.audio, args=arguments))


def parse(argv: Sequence[str], own: argparse.ArgumentParser) -> tuple[Config, argparse.Namespace]:
    """A command line of --recipe, overrides and the command's `own` options."""
    own.add_argument("--recipe", required=True, help="a YAML file, or a shipped recipe's name")
    if "-h" in argv or "--help" in argv:
        settings = _parser().format_help().partition("Show this help message and exit.\n")[2]
        names = textwrap.fill(f"Shipped recipes: {', '.join(shipped())}", break_on_hyphens=False)
        print(
            f"{own.format_help()}\n{names}\n", re.sub(r"  --\S+ CONFIG\s+Path to a configuration file.\n", "", settings)
        )
        own.exit()
    options, rest = own.parse_known_args(argv)
    return load(options.recipe, overrides(rest)), options


def overrides(words: Sequence[str]) -> dict[str, Any]:
    """`--key value` and `--key=value`, by key. --data may be repeated."""
    found: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        require(word.startswith("--"), f"unexpected {word!r}: settings are given as --section.key VALUE.")
        key, joined, value = word[2:].partition("=")
        value = value if joined else next(rest, "--")
        require(not value.startswith("--"), f"--{key} needs a value.")
        if key == "data":
            found[key] = [*found.get(key, []), value]
        else:
            found[key] = _parsed(key, value) if key.startswith(OPEN_SECTIONS) else value
    return found


def dump(config: Config) -> str:
    """Every setting, as a recipe that gives this run again."""
    return without_secrets(yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True, width=10**6))


def read_yaml(url: str) -> dict[str, Any]:
    """A user's file of keys and values."""
    try:
        text = store.read(url)
        require(len(text) <= MOST_BYTES, f"{url} is larger than the limit of {MOST_BYTES} bytes.")
        content = yaml.load(text, _Loader)
    except FileNotFoundError:
        raise UserError(f"{url} does not exist.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{url} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(content, dict), f"{url} must hold keys and values, with a `KEY: VALUE` on each line.")
    return content


def flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested sections as (dotted key, value)."""
    require(prefix.count(".") < MOST_DEPTH, f"{prefix} is nested too deeply to be a setting.")
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would keep the last, and aliases, which can expand without end."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError(f"aliases are not supported {self.peek_event().start_mark}")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"{key.value} is given twice, again on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read(recipe: str, beside: str = "", depth: int = 0) -> dict[str, Any]:
    """A recipe's settings, over those of the recipe that it `extends`. Its path starts from the file `beside`."""
    require(depth < MOST_DEPTH, f"the recipe {recipe} extends itself.")
    if recipe in shipped():
        url = str(SHIPPED / f"{recipe}.yaml")
    else:
        url = relative(recipe, beside)
        require(store.exists(url), f"{recipe} is neither a file nor a recipe. {suggest(recipe, shipped())}")
    settings = dict(flatten(read_yaml(url)))
    base = settings.pop("extends", None)
    return read(str(base), url, depth + 1) | settings if base else settings


def _nested(settings: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The settings below `prefix`, as a dictionary of dictionaries. A null takes back what came before it."""
    require(settings.get(prefix[:-1]) is None, f"give {prefix[:-1]} one key at a time, as {prefix}NAME.")
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        if key.startswith(prefix):
            *parents, name = key.removeprefix(prefix).split(".")
            level = nested
            for parent in parents:
                level = level.setdefault(parent, {})
                require(isinstance(level, dict), f"{prefix}{parent} has a value and keys.")
            if value is None and not parents:
                nested.pop(name, None)
            else:
                level[name] = value
    return nested


def _parsed(key: str, text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError):
        raise UserError(f"bad value for {key}: {text}") from None


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) and not value.startswith("[") else value


def _nearest(key: str, keys: list[str]) -> str:
    """`--lr` is nearest to train.lr, though few of their letters agree."""
    return suggest(key, [known for known in keys if known.endswith(f".{key.rpartition('.')[2]}")] or keys)


@cache
def _parser() -> jsonargparse.ArgumentParser:
    jsonargparse.set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Config)
    return parser
