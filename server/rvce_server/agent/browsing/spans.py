"""Where in a file some lines or bytes lie. It does no I/O of its own."""

from __future__ import annotations

from collections.abc import Callable

from rvce.core.messages.browsing import Span

Read = Callable[[int, int], bytes]  # so many bytes at an offset, or fewer at the end

_BLOCK = 1 << 16


def bounds(span: Span, size: int, read: Read) -> tuple[int, int]:
    """The offsets of its first byte and of the one after its last, in a file of `size` bytes."""
    start = min(span.start, size)
    if span.lines is not None:
        if span.last:
            return _before_lines(span.lines, size, read), size
        return start, _after_lines(span.lines, start, size, read)
    if span.size is None:
        return start, size
    return (max(0, size - span.size), size) if span.last else (start, min(size, start + span.size))


def _after_lines(count: int, at: int, size: int, read: Read) -> int:
    while count and at < size:
        block = read(at, min(_BLOCK, size - at))
        if (found := block.count(b"\n")) >= count:
            return at + len(block) - len(block.split(b"\n", count)[-1])
        at, count = min(at + _BLOCK, size), count - found
    return at


def _before_lines(count: int, size: int, read: Read) -> int:
    end = size - 1  # the last byte ends a line, whether or not it is a newline
    while count and end > 0:
        at = max(0, end - _BLOCK)
        block = read(at, end - at)
        if (found := block.count(b"\n")) >= count:
            return at + len(block.rsplit(b"\n", count)[0]) + 1
        end, count = at, count - found
    return 0 if count else size
