"""Spares a command the import of pydantic, which typer checks values with: a fifth of its start.

Only a value that is plainly right passes here. Typer judges all others, and words every error.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import typer


def let_pass(command: Any, ctx: Any) -> None:
    """For a command and all below it. A typer that works in another way is left as it is."""
    for param in command.get_params(ctx):
        if hasattr(param, "get_runtime_param") and hasattr(param, "type_descriptor"):
            vars(param)["get_runtime_param"] = _Check(param.get_runtime_param)
    for subcommand in getattr(command, "commands", {}).values():
        let_pass(subcommand, typer.Context(subcommand, ctx, **subcommand.context_settings))


class _Check:
    def __init__(self, typers_own: Any) -> None:
        self._typers_own = typers_own

    def __call__(self) -> _Check:
        return self

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        kind, is_list = param.type_descriptor.annotation, param.multiple or param.nargs == -1
        if value is None:
            return () if is_list else None
        if kind is str and _is_text(value):
            return value
        if kind == list[str] and isinstance(value, list | tuple) and all(map(_is_text, value)):
            return list(value)
        if kind is Path and _is_readable(value) and not _has_conditions(param):
            return Path(value)
        return self._typers_own().coerce(value, param=param, ctx=ctx)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()


def _is_readable(value: Any) -> bool:
    return (isinstance(value, Path) or _is_text(value)) and os.access(value, os.R_OK)


def _has_conditions(param: Any) -> bool:
    info = param.type_descriptor.parameter_info
    return bool(info.writable or info.resolve_path or not (info.file_okay and info.dir_okay))
