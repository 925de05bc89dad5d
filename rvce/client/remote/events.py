"""Notices that code acts on. To an `Observer` each is text, like any other notice."""

from __future__ import annotations


class Reconnecting(str):
    """The link has failed, and the session is about to try again."""

    cause: str


class OutputSkipped(str):
    """Some of a job's output was left out, because it came faster than the link carries."""
