"""Options that take a duration, spelt as in a description."""

from __future__ import annotations

from rvce.core.errors import UsageError
from rvce.desc import values
from rvce.desc.mistakes import BadValue


def seconds(option: str, text: str) -> float:
    try:
        return values.duration(text)
    except BadValue as error:
        raise UsageError(f"{option}: {error}") from None
