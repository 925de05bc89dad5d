"""Values as people type them: booleans, counts, sizes, durations, rates and lists.

Each function takes the text and raises BadValue. One that could mean two things is refused.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from datetime import datetime, time, timedelta

from rvce.desc.mistakes import BadValue as BadValue
from rvce.desc.mistakes import quote, unknown

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_BOOLEANS = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}
_PRIORITIES = {"p0": 100, "p1": 50, "p2": 0}
_SECONDS = {
    unit: length
    for units, length in (
        ("ms msec", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    )
    for unit in units.split()
}


def fold(key: str) -> str:
    """Keys ignore letter case, and `_` is `-`."""
    return "-".join(key.lower().replace("_", " ").split())


def unquote(text: str) -> str:
    """Without the double quotes around the whole of it; `""` inside them is one quote."""
    if text.startswith('"') and re.fullmatch(r'"(?:[^"]|"")*+"', text):
        return text[1:-1].replace('""', '"')
    return text


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise BadValue(f"{quote(text)} is neither `yes` nor `no`")
    return _BOOLEANS[text.lower()]


def choice(what: str, *choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise BadValue(unknown(what, text, choices))
        return text.lower()

    return parse


def count(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text) or int(text) < least:
        raise BadValue(f"expected a whole number, {least} or more, not {quote(text)}")
    return int(text)


def priority(text: str) -> int:
    if text.lower() in _PRIORITIES:
        return _PRIORITIES[text.lower()]
    if not re.fullmatch(r"[+-]?[0-9]{1,9}", text):
        raise BadValue(f"a priority is a whole number, `P0`, `P1` or `P2`, not {quote(text)}")
    return int(text)


def size(text: str) -> int:
    """Bytes. Every unit is a power of 1024."""
    if re.fullmatch(_NUMBER, text):
        raise BadValue(f"{quote(text)} is ambiguous: give a unit, such as `{text}M` or `{text}G`")
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgtp])i?b?|b)", text.lower())
    if not match:
        raise BadValue(f"{quote(text)} is not a size; write it like `512M`, `2G` or `1.5GiB`")
    amount = round(float(match[1]) * (1 << 10 * " kmgtp".index(match[2] or " ")))
    if not amount:
        raise BadValue("a size must be more than zero; leave the key out for no limit")
    return amount


def duration(text: str) -> float:
    """Seconds, which may be none."""
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0
        raise BadValue(
            f"{quote(text)} is ambiguous: give a unit, such as `{text}s`, `{text}m` or `{text}h`"
        )
    if match := re.fullmatch(r"(?:([0-9]{1,5})-)?([0-9]{1,6}):([0-5]?[0-9]):([0-5]?[0-9])", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if match := re.fullmatch(r"([0-9]{1,6}):([0-5][0-9])", text):
        first, second = map(int, match.groups())
        raise BadValue(
            f"{quote(text)} is ambiguous: write `{first}h{second}m` or `{first}m{second}s`"
        )
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, text.lower()) if re.fullmatch(f"(?:{part})++", text.lower()) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise BadValue(
            f"{quote(text)} is not a duration; "
            "write it like `90s`, `30m`, `1h30m`, `2d`, `HH:MM:SS` or `D-HH:MM:SS`"
        )
    total = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if total > 100 * 365 * 86400:
        raise BadValue(f"{quote(text)} is more than a century")
    return int(total) if total == int(total) else total


def positive_duration(text: str) -> float:
    if seconds := duration(text):
        return seconds
    raise BadValue("this duration must be more than zero")


def duration_or_no(text: str) -> float:
    return 0 if text.lower() in ("no", "false", "off", "never") else duration(text)


def rate(text: str) -> float | None:
    """Bytes a second, or None for no cap. Bits count in thousands, and bytes in 1024s."""
    if text.lower() in ("none", "no", "false", "off"):
        return None
    match = re.fullmatch(rf"({_NUMBER})\s*((?i:[kmg]?))(?:((?i:bits?)|bps)|i?B)(?:/s)?", text)
    if not match and re.fullmatch(rf"{_NUMBER}\s*[kmg]?b?(?:/s)?", text.lower()):
        raise BadValue(f"{quote(text)} is ambiguous: write bits as `200kbit`, bytes as `25kB/s`")
    if not match or not match[2].isascii():
        raise BadValue(f"{quote(text)} is not a rate; write it like `200kbit` or `25kB/s`")
    power = " kmg".index(match[2].lower() or " ")
    amount: float = float(match[1]) * (1000**power / 8 if match[3] else 1024**power)
    if amount < 100:
        raise BadValue(f"{quote(text)} is too slow to work with; the least is `800bit`")
    return amount


def items(text: str) -> tuple[str, ...]:
    """A list with commas between its items, which may hold spaces."""
    found = re.findall(r'(?:"[^"]*+"|[^,])++', text)
    return tuple(unquote(item.strip()) for item in found if item.strip())


def words(text: str) -> tuple[str, ...]:
    """A list with commas or spaces between its items, each kept once."""
    found = re.findall(r'(?:"[^"]*+"|[^,\s])++', text.removeprefix("[").removesuffix("]"))
    return tuple(dict.fromkeys(map(unquote, found)))


def arguments(text: str) -> tuple[str, ...]:
    """Split as a shell would, but expand nothing."""
    try:
        return tuple(shlex.split(text))
    except ValueError:
        raise BadValue("a quote is not closed, or a `\\` ends the line") from None


def licenses(text: str) -> dict[str, int]:
    found = {}
    for item in words(re.sub(r"\s?:\s?", ":", text)):
        name, colon, amount = item.partition(":")
        if not re.fullmatch(r"[\w.@+-]+", name):
            raise BadValue(f"{quote(item)} is not a licence; write them like `innovus:2, calibre`")
        if name in found:
            raise BadValue(f"the licence {quote(name)} is listed twice")
        found[name] = count(amount) if colon else 1
    return found


def start_time(text: str) -> tuple[float | None, float | None]:
    """Seconds since the epoch, or else a delay. Times without a zone are this machine's."""
    if delay := re.fullmatch(r"(?:now\s*)?\+\s*(.+)|now", text.lower()):
        return None, duration(delay[1] or "0")
    try:
        if re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", text):
            now = datetime.now()
            moment = datetime.combine(now, time.fromisoformat(text.zfill(len(text) // 3 * 3 + 2)))
            return (moment if moment > now else moment + timedelta(days=1)).timestamp(), None
        if re.match(r"[0-9]{4}-", text):
            return datetime.fromisoformat(text).timestamp(), None
    except (ValueError, OverflowError, OSError):
        pass
    raise BadValue(
        f"{quote(text)} is not a start time; write it like `+2h`, `18:00` or `2030-01-31 18:00`"
    )
