"""What git would ignore, for `gitignore=yes`: what its ignore files name and it does not track.

Paths are absolute. Outside a checkout, the `.gitignore` files of the project's own folders count.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rvce.client.scan import git
from rvce.client.scan.patterns import Patterns, lines_of
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest
from rvce.core.text import printable

NAME = b".gitignore"


class _Tracked(Record, kind="tracked"):
    blob: bytes = b""  # paths, parted by NULs


def track(project: Path, paths: Iterable[bytes]) -> None:
    """Have these count as tracked, in a job's checkout, which has no index of git's."""
    journal.rewrite(
        durable.private_folder(project / ".rvce") / "tracked", _Tracked(b"\0".join(paths))
    )


@dataclass
class _Checkout:
    top: bytes
    fold: bool = False
    is_readable: bool = False  # git answers questions about it
    tracked: set[bytes] | None = None  # what it both tracks and ignores, and the folders above


@dataclass
class _Folder:
    """The ignore files in force in a folder, nearest first, each with the length of its place."""

    checkout: _Checkout
    files: list[tuple[int, Patterns]] = field(default_factory=list)
    is_ignored: bool = False  # and walked only for the tracked files in it


class GitIgnore:
    """For a walk from `top`. Patterns that would leave out `top` itself are dropped."""

    def __init__(self, project: bytes, top: bytes, notes: list[str]) -> None:
        self._top, self._notes = top, notes
        self._read: dict[bytes, bytes | None] = {}
        self._folders: dict[bytes, _Folder] = {}
        inside = project if manifest.within(top, project) else top
        self._start = git.checkout_of(top) or inside
        listed = journal.first(Path(os.fsdecode(project), ".rvce", "tracked"), _Tracked)
        names = listed.blob.split(b"\0") if listed else ()
        self._of_a_job = {
            posixpath.join(project, it)
            for name in names
            for it in (name, *manifest.ancestors(name))
        }

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        folder = self._folder(posixpath.dirname(path))
        return self._matches(folder, path, is_folder) and not self._is_tracked(folder, path)

    def is_outdated(self) -> bool:
        """Whether a file that was read has changed. It cannot see a new one below `top`."""
        return any(_content(path) != text for path, text in list(self._read.items()))

    def _matches(self, folder: _Folder, path: bytes, is_folder: bool) -> bool:
        verdicts = (file.verdict(path[start:], is_folder) for start, file in folder.files)
        return folder.is_ignored or next((it for it in verdicts if it is not None), False)

    def _is_tracked(self, folder: _Folder, path: bytes) -> bool:
        checkout = folder.checkout
        if path in self._of_a_job:
            return True
        if checkout.tracked is None:
            question = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
            listed = git.ask(checkout.top, *question) if checkout.is_readable else None
            names = (listed or b"").split(b"\0")
            checkout.tracked = {it for name in names for it in (name, *manifest.ancestors(name))}
        return path[len(checkout.top) :].lstrip(b"/") in checkout.tracked

    def _folder(self, path: bytes) -> _Folder:
        if known := self._folders.get(path):
            return known
        if os.path.lexists(posixpath.join(path, b".git")):
            folder = self._checkout(path)
        elif len(path) <= len(self._start):
            folder = _Folder(_Checkout(path))
        else:
            above = self._folder(posixpath.dirname(path))
            for start, file in above.files if manifest.within(self._top, path) else ():
                if self._matches(above, path, True):
                    file.spare(path[start:])
            folder = _Folder(above.checkout, above.files, self._matches(above, path, True))
        own = posixpath.join(path, NAME)
        if not os.path.islink(own):
            self._add(folder, own, path, remember=manifest.within(self._top, path))
        self._folders[path] = folder
        return folder

    def _checkout(self, top: bytes) -> _Folder:
        """No pattern from above reaches into a checkout, be it a submodule."""
        exclude = git.ask(top, "rev-parse", "--git-path", "info/exclude")
        if exclude is None:
            self._notes.append(
                f"git cannot be asked about {printable(top)}, so files that it tracks in spite of "
                "an ignore pattern are left out too"
            )
        fold = git.ask(top, "config", "--type=bool", "core.ignoreCase") == b"true"
        folder = _Folder(_Checkout(top, fold, exclude is not None))
        settings = os.fsencode(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        users = git.ask(top, "config", "--type=path", "core.excludesFile")
        users = os.path.join(settings, b"git/ignore") if users is None else users
        for file in (users, exclude or b".git/info/exclude"):
            self._add(folder, os.path.join(top, file), top, remember=True)
        return folder

    def _add(self, folder: _Folder, file: bytes, place: bytes, remember: bool) -> None:
        """With `remember`, it matters even if the file comes to exist later."""
        text = _content(file)
        if remember or text is not None:
            self._read[file] = text
        if text and re.search(rb"\0|\r[^\r\n\]]", text):  # `Icon[\r]` is a usual pattern
            self._notes.append(
                f"git cannot read {printable(file)} as it is saved: use UTF-8, and LF line ends"
            )
        if text:
            patterns = Patterns(lines_of(text), folder.checkout.fold)
            folder.files = [(len(place.rstrip(b"/")) + 1, patterns), *folder.files]


def _content(path: bytes) -> bytes | None:
    absent = contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError)
    with absent, open(path, "rb") as file:
        return file.read()
    return None
