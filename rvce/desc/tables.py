"""A sweep's rows, from a CSV, TSV, YAML or JSON file. Values stay text.

A file that could be read in two ways is refused or draws a warning; nothing is guessed silently.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rvce.core import limits
from rvce.core.model.spec import Tasks
from rvce.desc import delimited
from rvce.desc.decode import read_text
from rvce.desc.mistakes import Mistakes, Word, quote
from rvce.desc.outline import Items, Node, Table
from rvce.desc.scope import warn_if_taken, why_no_variable

_LARGEST = limits.FRAME_BYTES // 2
_SHAPE = "expected a list of rows, each with its names and values"


class Sheet(NamedTuple):
    tasks: Tasks
    warnings: list[str]


def read(path: Path, shown: str, defaults: Mapping[str, str]) -> Sheet:
    """A row of YAML or JSON that leaves a name out takes it from `defaults`."""
    text = read_text(path, _LARGEST)
    mistakes = Mistakes(shown, text)
    match _format(path, text):
        case "json":
            header, rows = _records(_json(text, mistakes), mistakes, defaults)
        case "yaml":
            from rvce.desc import yamlfile

            header, rows = _records(yamlfile.parse(text, mistakes), mistakes, defaults)
        case _:
            header, rows = delimited.read(text, mistakes)
    if not rows and not len(mistakes):
        mistakes.add(header[0] if header else Word(""), "this table has no rows, so no tasks")
    if any(re.search("[\0\ud800-\udfff]", "".join(row)) for row in rows):
        mistakes.add(Word(""), "a value holds a character that no shell variable can")
    columns = _columns(header, mistakes)
    mistakes.raise_any()
    return Sheet(Tasks(columns=columns, rows=tuple(rows)), mistakes.warnings)


def _format(path: Path, text: str) -> str:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return "csv"
    if suffix in (".yaml", ".yml"):
        return "yaml"
    if suffix == ".json" or text.lstrip().startswith(("[", "{")):
        return "json"
    return "yaml" if text.lstrip().startswith(("- ", "---")) else "csv"


def _columns(header: list[Word], mistakes: Mistakes) -> tuple[str, ...]:
    """`Step size (mm)` becomes `Step_size_mm`."""
    names: dict[str, None] = {}
    for word in header:
        name = word.text
        if why_no_variable(name):
            name = re.sub(r"\W+", "_", name).strip("_")
            mistakes.warn(word, f"the column {quote(word.text)} is the variable {quote(name)}")
        if why_no_variable(name):
            hint = "; is the header missing?" if re.match(r"[-+.]?\d", word.text) else ""
            mistakes.add(word, f"{why_no_variable(word.text)}{hint}")
        elif name in names:
            mistakes.add(word, f"two columns are named {quote(name)}")
        warn_if_taken(name, word, mistakes)
        names[name] = None
    return tuple(names)


def _json(text: str, mistakes: Mistakes) -> Node | None:
    """One document, or one for each line. The parser gives no positions, so nodes have none."""

    def table(pairs: list[tuple[str, object]]) -> Table:
        if len(dict(pairs)) < len(pairs):
            seen: set[str] = set()
            for name, _ in pairs:
                if name in seen:
                    mistakes.add(Word(""), f"{quote(name)} is set twice in one object")
                seen.add(name)
        return Table([(Word(name), node(value)) for name, value in pairs], 1, 1)

    def node(value: object) -> Node:
        if isinstance(value, Table):
            return value
        if isinstance(value, list):
            return Items([node(item) for item in value], 1, 1)
        return Word(value if isinstance(value, str) else "" if value is None else json.dumps(value))

    decoder = json.JSONDecoder(
        object_pairs_hook=table, parse_float=str, parse_int=str, parse_constant=str
    )
    documents, position, filled = [], 0, re.compile(r"\S")
    try:
        while start := filled.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            documents.append(node(value))
    except json.JSONDecodeError as error:
        message = f"this is not valid JSON: {error.msg.lower().removesuffix(' at')}"
        if text[: error.pos].rstrip().endswith(",") and text[error.pos :][:1] in ("]", "}"):
            message = "JSON allows no comma after the last item"
        elif text[error.pos :].startswith(("//", "/*", "#")):
            message = "JSON allows no comments; a .yaml file does"
        mistakes.add(Word("", error.lineno, error.colno), message)
    except RecursionError:
        mistakes.add(Word(""), "this is nested too deeply")
    mistakes.raise_any()
    return documents[0] if len(documents) == 1 else Items(documents, 1, 1)


def _rows_of(document: Node | None, mistakes: Mistakes) -> list[Node]:
    """The list itself, the one list of rows that a mapping holds, or a lone row."""
    if isinstance(document, Table):
        inner = [value for _, value in document.pairs if not isinstance(value, Word)]
        lists = [value.items for value in inner if isinstance(value, Items) and value.items]
        rows = [items for items in lists if not isinstance(items[0], Word)]
        if len(rows) == 1:
            return rows[0]
        if not inner:
            return [document] if document.pairs else []
        hint = "; to try every combination, write `name = a, b` under [sweep]" if lists else ""
        mistakes.add(document, _SHAPE + hint)
    elif isinstance(document, Word):
        mistakes.add(document, _SHAPE)
    return document.items if isinstance(document, Items) else []


def _records(
    document: Node | None, mistakes: Mistakes, defaults: Mapping[str, str]
) -> tuple[list[Word], list[tuple[str, ...]]]:
    header: dict[str, Word] = {}
    records = []
    for number, row in enumerate(_rows_of(document, mistakes), 1):
        if not isinstance(row, Table):
            mistakes.add(row, f"row {number}: {_SHAPE}")
            continue
        record = {}
        for name, value in row.pairs:
            header.setdefault(name.text, name)
            record[name.text] = value.text if isinstance(value, Word) else ""
            if not isinstance(value, Word):
                mistakes.add(value, f"row {number}: {quote(name.text)} takes one plain value")
        records.append((number, row, record))
    if len(header) * len(records) > _LARGEST:
        mistakes.add(Word(""), "this table has too many cells")
        mistakes.raise_any()
    for number, row, record in records:
        for missing in (name for name in header if name not in record and name not in defaults):
            message = f"row {number} lacks {quote(missing)}; add it, or a default under [params]"
            mistakes.add(row, message)
    rows = [tuple(r.get(name, defaults.get(name, "")) for name in header) for *_, r in records]
    return list(header.values()), rows if header else []
