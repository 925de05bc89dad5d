"""The agent's code as it travels: a base that every far end gets, and parts for first use.

Its name is a digest of the sources, which takes a millisecond or two. Packing takes far longer, so
it is done only when a far end lacks something, and the result is kept beside the byte code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from rvce.core.errors import ProtocolError
from rvce.core.messages.parts import BASE, PARTS, InstallPart, parts_with
from rvce.core.storage import durable
from rvce.core.text import printable

_HERE = Path(__file__).parent
_CORE = _HERE.parents[1] / "core"
_FILES_A_PIECE = 6
_RECIPE = ("bundle", "minify", "abbreviate", "installer", "unpacker", "scripts")


class Bundle:
    """The far end's sources, by relative path, under their digest."""

    def __init__(self, name: str, sources: Mapping[str, bytes]) -> None:
        self.name, self.sources = name, sources
        self._cache = _HERE / "__pycache__" / f"agent-{self.name}.json"
        self._archives: dict[str, bytes] = {}
        self._packing = threading.Lock()

    def archives(self) -> dict[str, bytes]:
        """The archive of the base and of each part, by name."""
        with self._packing:
            self._archives = self._archives or self._load() or self._pack()
        return self._archives

    def pack_ahead(self) -> None:
        """Start packing in the background, so that it overlaps the login, unless it is cached."""
        if (
            not self._archives
            and not self._cache.exists()
            and os.access(self._cache.parent, os.W_OK)
        ):
            threading.Thread(target=self.archives, daemon=True).start()

    def _load(self) -> dict[str, bytes]:
        try:
            texts = json.loads(self._cache.read_bytes())
        except (OSError, ValueError):
            return {}
        return {name: text.encode() for name, text in texts.items()}

    def _pack(self) -> dict[str, bytes]:
        archives = pack(self.sources)
        with contextlib.suppress(OSError):  # a read-only installation packs each time
            for old in self._cache.parent.glob("agent-*.json"):
                old.unlink(missing_ok=True)
            texts = {name: archive.decode() for name, archive in archives.items()}
            self._cache.parent.mkdir(exist_ok=True)
            durable.write_file(self._cache, json.dumps(texts).encode(), flush=False)
        return archives


@functools.cache
def recipe() -> bytes:
    """A digest of the code that divides, packs and installs an agent."""
    files = [*(_HERE / f"{name}.py" for name in _RECIPE), _CORE / "messages" / "parts.py"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@functools.cache
def current() -> Bundle:
    """This installation's agent. It is read once, so that an upgrade cannot split a command."""
    server = importlib.util.find_spec("rvce_server")
    assert server and server.origin
    sources = {"rvce/__init__.py": b""}
    sources.update(_read(_CORE, "rvce/core"))
    sources.update(_read(Path(server.origin).parent, "rvce_server"))
    digest = hashlib.sha256(recipe())
    for path, content in sorted(sources.items()):
        digest.update(b"%s\0%s\0" % (path.encode(), content))
    return Bundle(digest.hexdigest()[:16], sources)


def pack(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Divide the sources into archives: name, content, name, content..., parted by NULs."""
    from rvce.link.agent.minify import minify

    fields: dict[str, list[bytes]] = {part: [] for part in (*PARTS, BASE)}
    for path, content in sorted(sources.items()):
        small = minify(content).encode() if path.endswith(".py") else content
        for part in parts_with(path.replace("/", ".")) or [BASE]:
            fields[part] += (path.encode(), small)
    return {part: b"\0".join(each) for part, each in fields.items()}


def part_messages(name: str) -> list[InstallPart]:
    if name not in PARTS:
        raise ProtocolError(f"the agent asked for a part that rvce lacks: {printable(name)}")
    fields = current().archives()[name].split(b"\0")
    fields += (f"parts/{name}".encode(), b" ".join(fields[::2]))
    size = 2 * _FILES_A_PIECE
    pieces = (fields[at : at + size] for at in range(0, len(fields), size))
    return [InstallPart(name, b"\0".join(each)) for each in pieces]


def _read(folder: Path | str, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            if entry.name.isidentifier() and entry.name != "__pycache__":
                yield from _read(entry.path, f"{prefix}/{entry.name}")
        elif entry.name.endswith((".py", ".c", ".h", ".sh")) and not entry.name.startswith("."):
            with open(entry.path, "rb") as file:
                yield f"{prefix}/{entry.name}", file.read()
