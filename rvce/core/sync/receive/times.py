"""Giving a tree's files the order in which the sender's were written, for the sake of `make`."""

from __future__ import annotations

import os
from collections.abc import Callable

from rvce.core.log import suppressed
from rvce.core.model import ranges
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.receive.tree import Tree

_APART = 1000  # nanoseconds


def put_in_order(
    root: bytes, order: tuple[str, ...], change: Change, now: int, spared: Callable[[bytes], bool]
) -> None:
    """Make each group of `Offer.order` newer than the one before, and than the other files.

    Until a group has a changed file it is made no newer than that takes, so little is rebuilt.
    Within a group the changed files come last, which errs towards rebuilding.
    """
    files = sorted(path for path, row in change.target.items() if manifest.is_file(row))
    groups = [[files[place] for place in ranges.expand(text)] for text in order]
    with Tree(root) as tree:

        def modified(path: bytes) -> int:
            status = tree.status(path)
            return status.st_mtime_ns if status else 0

        at = 0
        for group in groups:
            if not group or not change.puts.keys().isdisjoint(group):
                at = max(at, now)
            elif not at:
                others = set(files).difference(*groups)
                at = min(now, max(map(modified, sorted(others)), default=0))
            at += 2 * _APART
            for path in group:
                due = at - _APART * (path not in change.puts)
                with suppressed("setting a file's time", OSError):
                    if modified(path) < due and not spared(path):
                        name, folder = tree.at(path)
                        os.utime(name, ns=(due, due), dir_fd=folder, follow_symlinks=False)
