"""What the entries of `[send]` and `[fetch]` name.

Globs are a shell's: `*`, `?` and `[...]` stay within one name and skip a leading dot, and `**` is
any number of folders. A path that exists exactly as typed is never read as a glob.
"""

from __future__ import annotations

import contextlib
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from rvce.core.model.spec import PathRule
from rvce.core.sync.manifest import join

# Left out of every walk: tools' own folders, and the files that editors keep while they work.
ALWAYS_SKIPPED = re.compile(
    rb"\.(git|rvce|venv|#.*|.+\.sw[a-px]|.+\.kate-swp|goutputstream-.+|~lock\..+#)"
    rb"|__pycache__|#.+#|.+~|.+___jb_(tmp|old)___",
    re.DOTALL,
).fullmatch
_MAGIC = re.compile(rb"[*?[]").search


def normal(path: str) -> bytes:
    """Without `.`, doubled or trailing slashes. The root itself is empty."""
    clean = posixpath.normpath(os.fsencode(path))
    return b"" if clean == b"." else clean


def is_glob(root: bytes, rule: PathRule) -> bool:
    source = normal(rule.source)
    return _may_be_glob(rule) and not os.path.lexists(os.path.join(root, source))


def expand(root: bytes, rule: PathRule) -> list[bytes]:
    """The paths that `rule` matches: relative to `root`, or absolute where it is."""
    source = normal(rule.source)
    if source.startswith(b"~/") and rule.target is not None:
        source = os.path.expanduser(source)
    if os.path.lexists(os.path.join(root, source)):
        return [source]
    if not _may_be_glob(rule):
        return []
    fixed, names = _split(source)
    return sorted(set(_matches(root, fixed, names)))


def fixed_part(rule: PathRule) -> bytes:
    """The folder that a glob starts from."""
    return _split(normal(rule.source))[0]


def destination(rule: PathRule, match: bytes, *, glob: bool, folder: bool) -> bytes:
    """The name under which one of a rule's matches arrives."""
    if rule.target is None:
        return match
    target = normal(rule.target)
    if glob:
        fixed = fixed_part(rule)
        fixed = os.path.expanduser(fixed) if fixed.startswith(b"~") else fixed
        return join(target, match[len(fixed) :].lstrip(b"/"))
    into = not folder and (not target or rule.target.endswith("/"))
    return join(target, posixpath.basename(match)) if into else target


class Selection:
    """The paths that some rules cover, without looking at a disk.

    With `arriving` these are the names at the receiver, and otherwise those at the sender.
    """

    def __init__(self, rules: Iterable[PathRule], *, arriving: bool = False) -> None:
        rules = list(rules)
        self._patterns = [
            pattern for rule in rules if not rule.exclude for pattern in _patterns(rule, arriving)
        ]
        self._excludes = [_exclusion(rule) for rule in rules if rule.exclude]

    def covers(self, path: bytes) -> bool:
        """Whether `path` is named, or lies in a folder that is."""
        names = path.split(b"/")
        return any(_fit(p, names, False) for p in self._patterns) and not self.excludes(path)

    def leads_to(self, path: bytes) -> bool:
        """Whether `path` is covered, or is a folder on the way to something that could be."""
        names = path.split(b"/")
        return any(_fit(pattern, names, True) for pattern in self._patterns)

    def excludes(self, path: bytes) -> bool:
        names = path.split(b"/")
        return any(_fit(pattern, names, False, dots=True) for pattern in self._excludes)

    def overlaps(self, other: Selection) -> bool:
        """Whether an entry of one, read as a plain path, is covered by the other."""
        return any(
            _fit(pattern, [name.replace(b"[[]", b"[") for name in names], False)
            for one, another in ((self, other), (other, self))
            for pattern in one._patterns
            for names in another._patterns
        )


def _may_be_glob(rule: PathRule) -> bool:
    return not rule.literal and bool(_MAGIC(os.fsencode(rule.source)))


def _split(pattern: bytes) -> tuple[bytes, list[bytes]]:
    names = pattern.split(b"/")
    first = next((n for n, name in enumerate(names) if _MAGIC(name)), len(names))
    return b"/".join(names[:first]) or b"/" * pattern.startswith(b"/"), names[first:]


def _name_fits(pattern: bytes, name: bytes, dots: bool = False) -> bool:
    if name.startswith(b".") and not dots and not pattern.startswith(b"."):
        return False
    return fnmatch.fnmatchcase(os.fsdecode(name), os.fsdecode(pattern))


def _matches(root: bytes, folder: bytes, names: list[bytes]) -> Iterator[bytes]:
    if not names:
        yield folder
        return
    deep = names[0] == b"**"
    if deep:
        yield from _matches(root, folder, names[1:] or [b"*"])
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        found = list(os.scandir(os.path.join(root, folder)))
    for item in found:
        if not _name_fits(names[0], item.name):
            continue
        if ALWAYS_SKIPPED(item.name) and item.name != names[0]:
            continue
        path = posixpath.join(folder, item.name)
        if not deep:
            yield from _matches(root, path, names[1:])
        elif item.is_dir(follow_symlinks=False):
            yield from _matches(root, path, names)


def _plain(path: bytes) -> list[bytes]:
    return [re.sub(rb"([*?[])", rb"[\1]", name) for name in path.split(b"/") if name]


def _patterns(rule: PathRule, arriving: bool) -> Iterator[list[bytes]]:
    source = normal(rule.source)
    if arriving and rule.target is not None:
        into = not normal(rule.target) or rule.target.endswith("/")
        if _may_be_glob(rule):
            yield _plain(normal(rule.target)) + _split(source)[1]
        elif into and not rule.source.endswith("/") and b"." in posixpath.basename(source)[1:]:
            yield _plain(destination(rule, source, glob=False, folder=False))
        else:
            yield _plain(normal(rule.target))
        return
    yield _plain(source)
    if _may_be_glob(rule):
        yield source.split(b"/")


def _exclusion(rule: PathRule) -> list[bytes]:
    """As in gitignore, a pattern with no slash applies at every depth."""
    source = normal(rule.source).lstrip(b"/")
    names = _plain(source) if rule.literal else source.split(b"/")
    return names if "/" in rule.source.rstrip("/") else [b"**", *names]


def _fit(pattern: list[bytes], names: list[bytes], partly: bool, dots: bool = False) -> bool:
    """Whether `names` starts with a match of `pattern`; `partly` also accepts running out."""
    for n, part in enumerate(pattern):
        if n == len(names):
            return partly
        if part == b"**":
            rest = pattern[n + 1 :] or [b"*"]
            return any(_fit(rest, names[k:], partly, dots) for k in range(n, len(names) + 1))
        if part != names[n] and not (_MAGIC(part) and _name_fits(part, names[n], dots)):
            return False
    return True
