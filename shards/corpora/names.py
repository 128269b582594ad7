"""Columns that are read from a file's path, by a pattern such as `{label}/{patient}_*`."""

import re
from pathlib import Path

from shards.corpora import columns
from shards.corpora.files import is_audio
from shards.errors import require


class NamePattern:
    """A field or a `*` takes the text up to the first occurrence of what follows it in the pattern."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        pattern = pattern.replace("\\", "/")
        if is_audio(Path(pattern)):
            pattern = pattern.rpartition(".")[0]
        self.depth = pattern.count("/") + 1
        parts = re.split(r"(\{[^{}/]+\}|\*)", pattern)
        places, between = parts[1::2], parts[::2]
        require(not re.search("[{}]", "".join(between)), f"--names has a stray brace: {self.pattern}")
        require(all(between[1:-1]), f"--names needs some text between each two fields: {self.pattern}")

        self.columns = [_column(place[1:-1]) for place in places if place != "*"]
        require(self.columns, "--names needs a field in braces, as in '{label}/{patient}_*'.")
        require(len(set(self.columns)) == len(self.columns), f"--names has a field twice: {self.pattern}")
        require("audio" not in self.columns, "--names cannot have a field for the audio; write * for text to ignore.")

        expression = re.escape(between[0])
        for at, (place, after) in enumerate(zip(places, between[1:], strict=True), 1):
            field = "[^/]*?" if place == "*" else "([^/]*?)"
            expression += f"(?>{field}{re.escape(after)}{'$' if at == len(places) else ''})"
        self._expression = re.compile(expression, re.I)

    def row(self, audio: Path) -> columns.Row:
        """Raises ValueError if the end of the path, without its extension, does not fit."""
        name = "/".join(audio.absolute().with_suffix("").parts[-self.depth :])
        if not (found := self._expression.fullmatch(name)):
            raise ValueError(f"the name {name!r} does not fit --names {self.pattern!r}")
        return {column: value.strip() for column, value in zip(self.columns, found.groups(), strict=True)}


def _column(field: str) -> str:
    name = columns.recognise(field) or columns.words(field).replace(" ", "_")
    require(name, f"--names has a field with no name: {{{field}}}. Write * for text to ignore.")
    return name
