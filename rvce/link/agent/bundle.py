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
from rvce.core.messages.parts import InstallPart
from rvce.core.storage import durable
from rvce.core.text import printable

_HERE = Path(__file__).parent
_RECIPE = ("minify.py", "packing.py", "installer.py", "scripts.py")


class Bundle:
    """The far end's sources, by relative path, under their digest."""

    def __init__(self, name: str, sources: Mapping[str, bytes]) -> None:
        self.name, self.sources = name, sources
        self._kept = _HERE / "__pycache__" / f"agent-{self.name}.json"
        self._archives: dict[str, bytes] = {}
        self._packing = threading.Lock()

    def archives(self) -> dict[str, bytes]:
        """The base's and each part's, by name."""
        with self._packing:
            self._archives = self._archives or self._load() or self._pack()
        return self._archives

    def pack_ahead(self) -> None:
        """A version that has never been packed is about to be needed: do it during the login."""
        if not self._archives and not self._kept.exists() and os.access(self._kept.parent, os.W_OK):
            threading.Thread(target=self.archives, daemon=True).start()

    def _load(self) -> dict[str, bytes]:
        try:
            texts = json.loads(self._kept.read_bytes())
        except (OSError, ValueError):
            return {}
        return {name: text.encode() for name, text in texts.items()}

    def _pack(self) -> dict[str, bytes]:
        from rvce.link.agent import packing

        archives = packing.pack(self.sources)
        with contextlib.suppress(OSError):  # a read-only installation packs each time
            for old in self._kept.parent.glob("agent-*.json"):
                old.unlink(missing_ok=True)
            texts = {name: archive.decode() for name, archive in archives.items()}
            self._kept.parent.mkdir(exist_ok=True)
            durable.write_file(self._kept, json.dumps(texts).encode(), flush=False)
        return archives


@functools.cache
def current() -> Bundle:
    """As the sources were when first asked for, so that an upgrade cannot split a command."""
    server = importlib.util.find_spec("rvce_server")
    assert server and server.origin
    sources = {"rvce/__init__.py": b""}
    sources.update(_read(_HERE.parents[1] / "core", "rvce/core"))
    sources.update(_read(Path(server.origin).parent, "rvce_server"))
    digest = hashlib.sha256(b"".join((_HERE / name).read_bytes() for name in _RECIPE))
    for path, content in sorted(sources.items()):
        digest.update(b"%s\0%s\0" % (path.encode(), content))
    return Bundle(digest.hexdigest()[:16], sources)


def part_message(name: str) -> InstallPart:
    if name not in current().archives():
        raise ProtocolError(f"the agent asked for a part that rvce lacks: {printable(name)}")
    return InstallPart(name, current().archives()[name])


def _read(folder: Path | str, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            if entry.name.isidentifier() and entry.name != "__pycache__":
                yield from _read(entry.path, f"{prefix}/{entry.name}")
        elif entry.name.endswith((".py", ".c", ".h", ".sh")) and not entry.name.startswith("."):
            with open(entry.path, "rb") as file:
                yield f"{prefix}/{entry.name}", file.read()
