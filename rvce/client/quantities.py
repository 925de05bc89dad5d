"""The number that a metric or param spells, as programs print it: `91.5%`, `-0.3ms`, `1.2 GiB`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

_FORM = re.compile(
    r"(?P<digits>[-+]?(?:\d{1,3}(?:,\d{3})+(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?"
    r"|[-+]?inf(?:inity)?$) ?(?P<unit>[a-zµμ°%/]*)",
    re.IGNORECASE | re.ASCII,
)
_SMALL = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3}
_LARGE = {"k": 1, "K": 1, "M": 2, "G": 3, "T": 4}
_SCALES: dict[str, float] = {
    **{prefix + base: scale for prefix, scale in _SMALL.items() for base in "smWVAJ"},
    "min": 60,
    "h": 3600,
    **{
        prefix + base: 1000**power
        for prefix, power in _LARGE.items()
        for base in ("", "B", "b", "bit", "bps", "Hz", "W", "J", "m", "FLOP", "FLOPS", "flops")
    },
    **{f"{prefix}iB": 1024**power for prefix, power in _LARGE.items()},
}


class Quantity(NamedTuple):
    """`value` is in the base unit, such as seconds or bytes, of which a `unit` is `scale`."""

    value: float
    unit: str = ""
    scale: float = 1


def quantity(text: str) -> Quantity | None:
    """None for `nan`, and for any text that is not one number with at most a unit."""
    if not (found := _FORM.fullmatch(text.strip().replace("\N{MINUS SIGN}", "-"))):
        return None
    digits = found["digits"].replace(",", "").lower().replace("d", "e")  # Fortran's exponent
    scale = _SCALES.get(found["unit"].partition("/")[0], 1)
    return Quantity(float(digits) * scale, found["unit"], scale)


def finite(text: str, scale: float = 1) -> float | None:
    """The value in a unit of that scale, if it can be drawn."""
    found = quantity(text)
    return found.value / scale if found and math.isfinite(found.value) else None


def first_of(texts: Iterable[str]) -> Quantity:
    """The first finite one, whose unit a chart of them all has."""
    found = filter(None, map(quantity, texts))
    return next((it for it in found if math.isfinite(it.value)), Quantity(0))
