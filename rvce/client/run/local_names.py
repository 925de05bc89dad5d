"""What of a fetch this machine's disk can hold. No I/O."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable

from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.text import some

# Devices, and the short names by which `.git` and `.rvce` could be reached.
_NOT_ON_WINDOWS = re.compile(
    r'(?is).*[\0-\x1f<>:"\\|?*\udc80-\udcff].*|.*[. ]|(git|rvce)~\d+'
    r"|(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[\d¹²³]) *(\..*)?"
).fullmatch
_WAY_OUT = "To bring one, rename it in [fetch] with `->`; `!PATTERN` leaves it out"


def fit(target: Rows, fold: Callable[[bytes], str] | None, windows: bool) -> tuple[Rows, list[str]]:
    """The entries that can arrive, and warnings about the others.

    `fold` makes alike the names that the disk takes for one.
    """
    if not (fold or windows):
        return target, []
    fitting: Rows = {}
    left: dict[str, list[bytes]] = {}
    seen: dict[str, bytes] = {}
    for path, row in sorted(target.items()):
        above, _, name = path.rpartition(b"/")
        if above and above not in fitting:
            continue
        if windows and _NOT_ON_WINDOWS(name.decode(errors="surrogateescape")):
            why = "Windows cannot hold the name"
        elif windows and stat.S_ISLNK(manifest.mode_of(row)):
            why = "rvce makes no symlinks on Windows"
        elif fold and seen.setdefault(fold(path), path) != path:
            why = "this disk takes the name for another's"
        else:
            fitting[path] = _as_windows_shows(path, row) if windows else row
            continue
        left.setdefault(why, []).append(os.fsencode(path.decode(errors="backslashreplace")))
    return fitting, [f"not fetched, as {why}: {some(it)}. {_WAY_OUT}" for why, it in left.items()]


def _as_windows_shows(path: bytes, row: bytes) -> bytes:
    """So that an unchanged file is seen to be so. A read-only one could not be replaced."""
    runs = manifest.is_folder(row) or path.lower().endswith((b".exe", b".bat", b".cmd", b".com"))
    mode = manifest.mode_of(row) & ~0o777 | (0o777 if runs else 0o666)
    return mode.to_bytes(2, "big") + row[2:]
