"""Which jobs a request means. A number alone does not say, since a purge restarts them."""

from __future__ import annotations

from dataclasses import field

from rvce.core.storage.records import Message


class Expect(Message, code=0x0102):
    """The next request is refused if one of these numbers is another job's. It has no answer.

    Each has one of its job's tokens, or the mark with which the first of them starts.
    """

    tokens: dict[str, str] = field(default_factory=dict)
