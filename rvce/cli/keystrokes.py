"""What rvce itself looks for in a terminal's two streams. No I/O."""

from __future__ import annotations

import re

_MODE = re.compile(rb"\x1b\[\?([\d;]+)([hl])")
# Cursor keys, the other screen, the mouse, focus and paste, which start off; the cursor starts on.
_USUAL = dict.fromkeys(b"1 47 1047 1049 1000 1002 1003 1004 1006 2004".split(), b"l")
_USUAL[b"25"] = b"h"


class Escape:
    """Finds `~.` at the start of a line, as ssh does. There, `~~` is one `~`."""

    def __init__(self) -> None:
        self._at_start, self._has_tilde = True, False
        self.found = False

    def filter(self, keys: bytes) -> bytes:
        """The keys that are meant for the job."""
        kept = bytearray()
        for key in keys:
            if self._has_tilde:
                self._has_tilde = False
                if key == ord("."):
                    self.found = True
                    break
                kept += b"~" * (key != ord("~"))
            elif self._at_start and key == ord("~"):
                self._has_tilde = True
                continue
            kept.append(key)
            self._at_start = key in b"\r\n"
        return bytes(kept)


class ScreenModes:
    """The modes that a program has set, and would leave set if it were left or killed."""

    def __init__(self) -> None:
        self._modes: dict[bytes, bytes] = {}
        self._tail = b""

    def note(self, output: bytes) -> None:
        text = self._tail + output
        for numbers, setting in _MODE.findall(text):
            self._modes |= {number: setting for number in numbers.split(b";") if number in _USUAL}
        self._tail = text[-32:]

    def undoing(self) -> bytes:
        changed = (number for number, setting in self._modes.items() if setting != _USUAL[number])
        return b"".join(b"\x1b[?%s%s" % (number, _USUAL[number]) for number in changed)
