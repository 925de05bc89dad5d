"""A JSON document as facts."""

import json

_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "list",
    dict: "object",
}


def keys(subject, document, untyped=()):
    """Each path, and its type unless it is null. For those in `untyped`, only the path."""
    for path, value in _walk(document, ".", lambda _: "[]"):
        if path in untyped:
            yield f"{subject}: {path}"
        elif not path.startswith(tuple(f"{each}." for each in untyped)):
            yield f"{subject}: {path}"
            if value is not None:
                yield f"{subject}: {path} is {_TYPES[type(value)]}"


def values(subject, document):
    """Each text, number and boolean, with its path."""
    for path, value in _walk(document, ".", lambda index: f"[{index}]"):
        if not isinstance(value, dict | list | None):
            whole = isinstance(value, float) and value.is_integer()
            yield f"{subject}: {path} = {json.dumps(int(value) if whole else value)}"


def _walk(value, path, item):
    yield path, value
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _walk(each, f"{path.removesuffix('.')}.{key}", item)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _walk(each, path + item(index), item)
