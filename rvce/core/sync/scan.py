"""From rules and a tree on disk to a manifest, and to where each file's bytes are."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rvce.core import limits
from rvce.core.errors import FileError, LimitError, UsageError
from rvce.core.model.spec import PathRule
from rvce.core.storage import durable
from rvce.core.sync import content, manifest, rules
from rvce.core.sync.chunks import PIECE
from rvce.core.sync.manifest import Rows, join
from rvce.core.sync.statcache import StatCache, signature
from rvce.core.text import printable

# Asked of each path met in a walk, relative to the rules' folder, and whether it is a folder.
Skip = Callable[[bytes, bool], bool]
_TRIES = 4
_FILE_AND_FOLDER = {stat.S_IFREG, stat.S_IFDIR}


class SourceChangedError(FileError):
    def __init__(self, path: str | bytes) -> None:
        super().__init__(f"{printable(path)} keeps changing while it is read; try again later")


@dataclass
class Source:
    """What a sender has to offer."""

    root: bytes
    growing: bool = False  # a file that is being appended to is taken at the length it had
    rows: Rows = field(default_factory=dict)
    elsewhere: dict[bytes, bytes] = field(default_factory=dict)  # renamed: where from
    plain: set[bytes] = field(default_factory=set)  # `compress=no`
    large: dict[bytes, os.stat_result] = field(default_factory=dict)  # as they were when hashed
    hollow: list[bytes] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # required entries that matched nothing
    notes: list[str] = field(default_factory=list)
    kept: Callable[[bytes], bytes | None] = lambda row: None  # a small file that has since changed
    gone: set[bytes] = field(default_factory=set)  # it can be offered, but not sent

    def key(self, path: bytes) -> bytes:
        """Where the bytes of `path` are: relative to `root`, unless they are outside it."""
        return self.elsewhere.get(path, path)

    def locate(self, path: bytes) -> bytes:
        return self.place(self.elsewhere.get(path, path))

    def read_small(self, path: bytes) -> bytes | None:
        row = self.rows[path]
        return content.read_small(self.locate(path), row) or self.kept(row)

    def place(self, key: bytes) -> bytes:
        # What os.path.join gives, in a tenth of the time.
        return (
            key
            if key[:1] == b"/" or (os.name == "nt" and os.path.isabs(key))
            else self.root + b"/" + key
        )


@dataclass(frozen=True)
class Walk:
    """One match of one rule."""

    key: bytes
    name: bytes  # as the user knows it, for `skip`
    path: bytes  # in the manifest
    compress: bool
    skip: Skip
    globbed: bool

    def meets(self, key: bytes, is_folder: bool) -> bool:
        """Whether the walk reaches `key`, which lies under its top, or leaves it out."""
        below = key[len(self.key) :].lstrip(b"/")
        return not below or not any(
            rules.ALWAYS_SKIPPED(posixpath.basename(step))
            or self.skip(join(self.name, step), is_folder or step != below)
            for step in (below, *manifest.ancestors(below))
        )


class Scanner:
    """Adds what some rules name to a `Source`.

    `skip_under(top)` gives the test for a walk that starts at `top`.

    With `own_names`, what a symlinked entry points to always arrives under the entry's name.
    """

    def __init__(
        self,
        source: Source,
        stats: StatCache,
        skip_under: Callable[[bytes], Skip],
        own_names: bool = False,
    ) -> None:
        self.source = source
        self._stats, self._skip_under, self._own_names = stats, skip_under, own_names
        self.walks: list[Walk] = []
        self._files = 0

    def add(self, entries: Iterable[PathRule], folder: bytes = b"", prefix: bytes = b"") -> None:
        """Scan `entries`, which are relative to `folder`, and put them under `prefix`."""
        root = os.path.join(self.source.root, folder)
        # Renames come last, so that they win over a walk that has the same name.
        for rule in sorted(entries, key=lambda rule: (rule.target is not None, not rule.compress)):
            if rule.exclude:
                continue
            matches, glob = rules.expand(root, rule), rules.is_glob(root, rule)
            if not matches:
                self._absent(rule, prefix)
            elif glob and not (matches := self._wanted(root, rule, matches)):
                self.source.notes.append(f"all that {rule.source} matches is left out")
            for match in matches:
                self._add_match(rule, match, glob, folder, prefix)
        if len(self.source.rows) > limits.ENTRIES:
            raise LimitError(f"more than {limits.ENTRIES:,} entries; pack some into an archive")

    def refresh(self, key: bytes) -> bool:
        """Look again at one file. False if that is not enough, and a whole scan is needed."""
        walks = [walk for walk in self.walks if manifest.within(key, walk.key)]
        rows = self.source.rows
        for walk in walks:
            below = key[len(walk.key) :].lstrip(b"/")
            path, old = join(walk.path, below), rows.get(join(walk.path, below))
            if not walk.meets(key, is_folder=False):
                continue
            folder = manifest.parent(path)
            if (old and not manifest.is_file(old)) or self.source.key(path) != key:
                return False
            try:
                status = os.lstat(os.path.join(self.source.root, key))
            except (FileNotFoundError, NotADirectoryError):
                # Only a whole scan can tell a folder that has been emptied.
                if old and not (below and self._has_other_files(path)):
                    return False
                rows.pop(path, None)
                continue
            if not stat.S_ISREG(status.st_mode) or (folder and folder not in rows):
                return False
            self._add_file(key, path, status, walk.compress)
        self.source.hollow = [top for top in self.source.hollow if not manifest.within(key, top)]
        return bool(walks)

    def _has_other_files(self, path: bytes) -> bool:
        folder = manifest.parent(path)
        names = os.listdir(os.path.dirname(self.source.locate(path)))
        return sum(manifest.is_file(self.source.rows.get(join(folder, n))) for n in names) > 1

    def _absent(self, rule: PathRule, prefix: bytes) -> None:
        if not rule.optional:
            self.source.missing.append(os.fsdecode(join(prefix, os.fsencode(rule.source))))
        self.source.hollow.append(rules.normal(rule.target or rule.source))

    def _wanted(self, root: bytes, rule: PathRule, matches: list[bytes]) -> list[bytes]:
        skip = self._skip_under(rules.fixed_part(rule))
        return [m for m in matches if not skip(m, os.path.isdir(os.path.join(root, m)))]

    def _add_match(
        self, rule: PathRule, match: bytes, glob: bool, folder: bytes, prefix: bytes
    ) -> None:
        root = self.source.root
        full = os.path.join(root, folder, match)
        if glob and not os.path.exists(full) and rule.target is None:  # a dangling link
            self._add_parents(join(prefix, match), folder, prefix)
            self.source.rows[join(prefix, match)] = manifest.link_entry(os.readlink(full))
            return
        status = os.stat(full)
        path = rules.destination(rule, match, glob=glob, folder=stat.S_ISDIR(status.st_mode))
        real = os.path.realpath(full)
        key = real[len(root) + 1 :] if manifest.within(real, root) else real
        if rule.target is None and not self._own_names and key != match:
            path = self._add_links(match) or match
        if path and (fault := manifest.path_fault(path)):
            raise UsageError(f"{printable(path)} {fault}")
        path = join(prefix, path)
        self._add_parents(path, folder, prefix)
        walk = Walk(key, match, path, rule.compress, self._skip_under(match), glob)
        self.walks.append(walk)
        before = self._files
        self._add(key, path, status, walk.compress, outright=True)
        if stat.S_ISDIR(status.st_mode):
            self._walk(walk)
            # A folder that holds nothing but the description has been emptied too.
            if self._files - before <= (not key):
                self.source.hollow.append(path)

    def _add_links(self, match: bytes) -> bytes | None:
        """Add the links on the way to `match`, and say where it ends, if that is in the tree."""
        root, links, place, names = self.source.root, {}, b"", match.split(b"/")
        while names:
            name = names.pop(0)
            step = manifest.parent(place) if name == b".." else join(place, name)
            if name == b".." and not place:
                return None
            if name in (b"", b".", b"..") or not os.path.islink(os.path.join(root, step)):
                place = place if name in (b"", b".") else step
                continue
            target = os.readlink(os.path.join(root, step))
            if os.path.isabs(target):  # it must still lead there at the other end
                target = os.path.relpath(os.path.realpath(target), os.path.join(root, place))
            links[step] = target
            names[:0] = target.split(b"/")
        if not place or manifest.path_fault(place):
            return None
        for path, target in links.items():
            self._add_parents(path, b"", b"")
            self.source.rows[path] = manifest.link_entry(target)
        return place

    def _add_parents(self, path: bytes, folder: bytes, prefix: bytes) -> None:
        for above in manifest.ancestors(path):
            if not manifest.is_folder(self.source.rows.get(above)):
                twin = os.path.join(self.source.root, folder, above[len(prefix) :].lstrip(b"/"))
                mode = os.stat(twin).st_mode if os.path.isdir(twin) else stat.S_IFDIR | 0o755
                self._put(above, manifest.entry(mode))

    def _walk(self, walk: Walk) -> None:
        pending = [b""]
        while pending:
            below = pending.pop()
            key, name, path = (join(top, below) for top in (walk.key, walk.name, walk.path))
            try:
                items = list(os.scandir(os.path.join(self.source.root, key)))
            except (FileNotFoundError, NotADirectoryError):
                continue
            key, name, path = (top and top + b"/" for top in (key, name, path))
            for item in items:
                try:
                    leaf, status = item.name, item.stat(follow_symlinks=False)
                    folder = stat.S_ISDIR(status.st_mode)
                    if rules.ALWAYS_SKIPPED(leaf) or walk.skip(name + leaf, folder):
                        continue
                    add = self._add_file if stat.S_ISREG(status.st_mode) else self._add
                    add(key + leaf, path + leaf, status, walk.compress)
                except FileNotFoundError:
                    continue  # deleted as we look
                if folder:
                    if fault := manifest.path_fault(path + leaf):
                        raise LimitError(f"{printable((path + leaf)[:200])} {fault}")
                    pending.append(join(below, leaf))

    def _add(
        self,
        key: bytes,
        path: bytes,
        status: os.stat_result,
        compress: bool,
        outright: bool = False,
    ) -> None:
        if stat.S_ISREG(status.st_mode):
            rival = self.source.elsewhere.get(path, key)
            if outright and rival != key:
                both = f"{printable(rival)} and {printable(key)}"
                raise UsageError(f"{both} would both arrive as {printable(path)}")
            self._add_file(key, path, status, compress)
        elif stat.S_ISDIR(status.st_mode):
            if path:
                self._put(path, manifest.entry(status.st_mode))
        elif stat.S_ISLNK(status.st_mode):
            target = os.readlink(os.path.join(self.source.root, key))
            self.source.rows.setdefault(path, manifest.link_entry(target))
            self._files += 1
        else:
            self.source.notes.append(f"skipped {printable(key)}: it is a FIFO, socket or device")

    def _add_file(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        digest = self._stats.lookup(key, status)
        if digest is None:
            status, digest = self._read(key)
        self._put(path, manifest.entry(status.st_mode, status.st_size, digest))
        self._files += 1
        if key != path:
            self.source.elsewhere[path] = key
        if status.st_size > PIECE:
            self.source.large[path] = status
        if not compress:
            self.source.plain.add(path)

    def _put(self, path: bytes, row: bytes) -> None:
        old = self.source.rows.get(path)
        if old and {stat.S_IFMT(manifest.mode_of(r)) for r in (old, row)} == _FILE_AND_FOLDER:
            raise UsageError(f"a file and a folder would both arrive as {printable(path)}")
        self.source.rows[path] = row

    def _read(self, key: bytes) -> tuple[os.stat_result, bytes]:
        for _ in range(_TRIES):
            try:
                descriptor = os.open(self.source.place(key), content.READ)
            except PermissionError as error:
                raise durable.file_error(error) from None
            try:
                status, digest = self._stats.read(key, descriptor)
                after = os.fstat(descriptor)
            finally:
                os.close(descriptor)
            if status.st_size > limits.FILE_BYTES:
                raise LimitError(f"{printable(key)} is over {limits.FILE_BYTES >> 40} TiB")
            if is_steady(status, after, self.source.growing):
                return status, digest
        raise SourceChangedError(key)


def is_steady(before: os.stat_result, after: os.stat_result, growing: bool) -> bool:
    grew = growing and after.st_ino == before.st_ino and after.st_size > before.st_size
    return grew or signature(before) == signature(after)
