"""From rules and a tree on disk to a manifest, and to where each file's bytes are."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rvce.core import limits
from rvce.core.errors import FileError, LimitError, UsageError
from rvce.core.model.spec import PathRule
from rvce.core.storage import durable
from rvce.core.storage.records import Frozen
from rvce.core.sync import content, manifest, rules
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Rows, join
from rvce.core.sync.statcache import StatCache, signature
from rvce.core.text import printable, some

# Asked of each path met in a walk, relative to the rules' folder, and whether it is a folder.
Skip = Callable[[bytes, bool], bool]
_TRIES = 4
_CHANCES = 2  # for a large file to get across unchanged
_FILE_AND_FOLDER = {stat.S_IFREG, stat.S_IFDIR}


class SourceChangedError(FileError):
    def __init__(self, *keys: bytes) -> None:
        super().__init__(
            f"{some(keys)} keeps changing while it is read. Try again later, or leave it out."
        )
        self.keys = keys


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
    restless: Counter[bytes] = field(default_factory=Counter)  # how often a send saw each change
    held: Rows = field(default_factory=dict)  # the content of small restless files, by digest
    unsteady: list[bytes] = field(default_factory=list)  # left out, as they will not hold still

    def key(self, path: bytes) -> bytes:
        """Where the bytes of `path` are: relative to `root`, unless they are outside it."""
        return self.elsewhere.get(path, path)

    def locate(self, path: bytes) -> bytes:
        return self.place(self.elsewhere.get(path, path))

    def read_small(self, path: bytes) -> bytes | None:
        row = self.rows[path]
        held = self.held.get(manifest.tail_of(row))
        return held or content.read_small(self.locate(path), row) or self.kept(row)

    def place(self, key: bytes) -> bytes:
        # What os.path.join gives, in a tenth of the time.
        return (
            key
            if key[:1] == b"/" or (os.name == "nt" and os.path.isabs(key))
            else self.root + b"/" + key
        )


class Walk(Frozen):
    """One match of one rule."""

    key: bytes
    name: bytes  # as the user knows it, for `skip`
    path: bytes  # in the manifest
    compress: bool
    skip: Skip
    globbed: bool


class Scanner:
    """Adds what some rules name to a `Source`.

    `skip_under(rule, top)` gives the test for a walk of that rule's that starts at `top`.
    """

    def __init__(
        self,
        source: Source,
        stats: StatCache,
        skip_under: Callable[[PathRule, bytes], Skip],
    ) -> None:
        self.source = source
        self._stats, self._skip_under = stats, skip_under
        self.walks: list[Walk] = []
        self._files = 0
        self._clashes: list[str] = []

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
        if self._clashes:
            self.source.notes.append(f"two files arrive under one name: {some(self._clashes)}")
            self._clashes.clear()
        if len(self.source.rows) > limits.ENTRIES:
            raise LimitError(f"more than {limits.ENTRIES:,} entries; pack some into an archive")

    def _absent(self, rule: PathRule, prefix: bytes) -> None:
        if not rule.optional:
            self.source.missing.append(os.fsdecode(join(prefix, os.fsencode(rule.source))))
        self.source.hollow.append(rules.normal(rule.target or rule.source))

    def _wanted(self, root: bytes, rule: PathRule, matches: list[bytes]) -> list[bytes]:
        top = os.path.expanduser(rules.fixed_part(rule))
        skip = self._skip_under(rule, top)
        return [
            m for m in matches if not leaves_out(skip, top, m, os.path.isdir(os.path.join(root, m)))
        ]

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
        real = real_path(full)
        key = real[len(root) + 1 :] if manifest.within(real, root) else real
        if rule.target is None and key != match:
            path = self._through_links(match)
        if path and (fault := manifest.path_fault(path)):
            raise UsageError(f"{printable(path)} {fault}")
        path = join(prefix, path)
        self._add_parents(path, folder, prefix)
        # One test serves all of a glob's matches, which have passed it.
        skip = self._skip_under(rule, os.path.expanduser(rules.fixed_part(rule)) if glob else match)
        walk = Walk(key, match, path, rule.compress, skip, glob)
        self.walks.append(walk)
        before = self._files
        self._add(key, path, status, walk.compress, outright=True)
        if stat.S_ISDIR(status.st_mode):
            self._walk(walk)
            # A folder that holds nothing but the description has been emptied too.
            if self._files - before <= (not key):
                self.source.hollow.append(path)

    def _through_links(self, match: bytes) -> bytes:
        """The name for what a symlinked entry points to. In a fetch, that is the entry's own."""
        return match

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
                    # On Windows a folder's listing has no inode numbers, and may be out of date.
                    status = os.lstat(item) if os.name == "nt" else item.stat(follow_symlinks=False)
                    leaf = item.name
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
            row = manifest.link_entry(target)
            if self.source.rows.setdefault(path, row) != row:
                self._clash(path, self.source.key(path), key)
            self._files += 1
        else:
            self.source.notes.append(f"skipped {printable(key)}: it is a FIFO, socket or device")

    def _add_file(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        self._files += 1
        digest = None if key in self.source.restless else self._stats.lookup(key, status)
        if digest is None:
            if not (found := self._read(key)):
                return self.source.unsteady.append(path)
            status, digest = found
        return self._put_file(key, path, status, compress, digest)

    def _put_file(
        self, key: bytes, path: bytes, status: os.stat_result, compress: bool, digest: bytes
    ) -> None:
        source = self.source
        row = manifest.entry(status.st_mode, status.st_size, digest)
        if source.rows.get(path, row) != row and source.key(path) != key:
            self._clash(path, key, source.elsewhere.pop(path, path))
        self._put(path, row)
        if key != path:
            source.elsewhere[path] = key
        if status.st_size > PIECE:
            source.large[path] = status
        if not compress:
            source.plain.add(path)

    def _clash(self, path: bytes, winner: bytes, loser: bytes) -> None:
        self._clashes.append(os.fsdecode(b"%s is %s and not %s" % (path, winner, loser)))

    def _put(self, path: bytes, row: bytes) -> None:
        old = self.source.rows.get(path)
        if old and {stat.S_IFMT(manifest.mode_of(r)) for r in (old, row)} == _FILE_AND_FOLDER:
            raise UsageError(f"a file and a folder would both arrive as {printable(path)}")
        self.source.rows[path] = row

    def _read(self, key: bytes) -> tuple[os.stat_result, bytes] | None:
        """None if it will not hold still. A small restless file is kept as it was just then."""
        source = self.source
        for _ in range(_TRIES):
            try:
                descriptor = os.open(source.place(key), content.READ)
            except PermissionError as error:
                raise durable.file_error(error) from None
            try:
                status, digest = self._stats.read(key, descriptor)
                holds = key in source.restless and status.st_size <= PIECE
                if holds:
                    source.held[digest] = content.read_at(descriptor, 0, status.st_size)
                after = os.fstat(descriptor)
            finally:
                os.close(descriptor)
            if status.st_size > limits.FILE_BYTES:
                raise LimitError(f"{printable(key)} is over {limits.FILE_BYTES >> 40} TiB")
            if is_steady(status, after, source.growing):
                return (status, digest) if holds or source.restless[key] < _CHANCES else None
        return None


def is_steady(before: os.stat_result, after: os.stat_result, growing: bool) -> bool:
    grew = growing and after.st_ino == before.st_ino and after.st_size > before.st_size
    return grew or signature(before) == signature(after)


def leaves_out(skip: Skip, top: bytes, path: bytes, is_folder: bool) -> bool:
    """Whether a walk from `top` would skip `path`, or a folder on the way to it."""
    steps = (step for step in (path, *manifest.ancestors(path)) if len(step) > len(top))
    return any(skip(step, is_folder or step != path) for step in steps)


def real_path(path: bytes) -> bytes:
    """With `/` between its names, on Windows too."""
    return os.path.realpath(path).replace(os.sep.encode(), b"/")
