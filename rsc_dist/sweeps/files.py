"""Reading a sweep file and the files that it includes."""

from collections.abc import Iterator
from typing import Any

import yaml

from rsc_dist.settings import recipe
from shards import store
from shards.errors import require, suggest

_KEYS: dict[str, tuple[type, ...]] = {
    "title": (str,),
    "recipe": (str,),
    "seeds": (list,),
    "folds": (int,),
    "hold_out": (str, dict),
    "overrides": (dict,),
    "variants": (dict,),
    "grid": (dict,),
    "published": (dict,),
    "include": (list,),
}
_SHAPES = {str: "text", int: "a whole number", list: "a list", dict: "keys and values"}


def read_files(url: str, depth: int = 0) -> Iterator[tuple[str, dict[str, Any]]]:
    """The URL and the content of each file that has runs."""
    require(depth < 3, f"{url} is included too deeply. Does it include itself?")
    recipe.read_yaml(url)  # which refuses a file that is missing, too large or not valid
    content = yaml.load(text := store.read(url), _Loader)
    if "hold_out" in content:  # a column and its values are text too
        content["hold_out"] = yaml.load(text, yaml.BaseLoader)["hold_out"]
    require("extends" not in content, f"{url} is a recipe. A sweep file names one, as in `recipe: {url}`.")
    for key, value in content.items():
        require(key in _KEYS, f"{url}: there is no key {key}. {suggest(key, _KEYS)}")
        require(type(value) in _KEYS[key], f"{url}: {key} must be {_SHAPES[_KEYS[key][0]]}.")
    for name in content.get("include", []):
        yield from read_files(recipe.relative(str(name), url), depth + 1)
    if content.keys() - {"title", "include"} or not content.get("include"):
        yield url, content


class _Loader(yaml.SafeLoader):
    """Keeps keys as they are typed. YAML would read a variant named `no` as False, and `010` as 8."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {key.value: self.construct_object(value, deep) for key, value in node.value}
