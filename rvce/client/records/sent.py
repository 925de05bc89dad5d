"""What has been sent to a host, from any of the user's folders, so that it need not cross twice.

It is a guess: the far end copies what it still has, and asks for the rest.
"""

from __future__ import annotations

from collections.abc import Iterable

from rvce.client.folder import cache_folder, host_key
from rvce.core.log import suppressed
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest

_SHORT = 8  # bytes of each digest
_LARGEST = 16 << 20
_MOST_RECORDS = 500
_MOST_PLACES = 4


class _Sent(Record, kind="sent"):
    """The blob has the starts of digests."""

    dir: str
    blob: bytes = b""


class SentToHost:
    def __init__(self, remote: RemoteSettings) -> None:
        self._path, self._dir = cache_folder() / f"sent-{host_key(remote)}", remote.dir

    def add(self, rows: Iterable[bytes]) -> None:
        blob = b"".join(manifest.tail_of(row)[:_SHORT] for row in rows if manifest.is_file(row))
        with suppressed("noting what was sent", OSError):
            if blob:
                durable.private_folder(self._path.parent)
                journal.append(self._path, _Sent(self._dir, blob), flush=False)
                if self._path.stat().st_size > _LARGEST:
                    self._compact(journal.read(self._path, [_Sent]))

    def recall(self, digests: list[bytes]) -> tuple[set[bytes], tuple[str, ...]]:
        """Those that were sent before, and the other workspaces to look in."""
        stored: list[_Sent] = []
        with suppressed("reading what was sent", OSError):
            stored = journal.read(self._path, [_Sent])
            if len(stored) > _MOST_RECORDS:
                self._compact(stored)
        wanted = {digest[:_SHORT]: digest for digest in digests}
        had: dict[str, set[bytes]] = {}
        for each in stored:
            starts = (each.blob[at : at + _SHORT] for at in range(0, len(each.blob), _SHORT))
            had.setdefault(each.dir, set()).update(filter(wanted.__contains__, starts))
        found, places = had.pop(self._dir, set()), []
        for place in sorted(had, key=lambda place: -len(had[place]))[:_MOST_PLACES]:
            if had[place] - found:
                found |= had[place]
                places.append(place)
        return {wanted[start] for start in found}, tuple(places)

    def _compact(self, stored: list[_Sent]) -> None:
        """One record for each workspace, and the newest that fit in half the room."""
        blobs: dict[str, list[bytes]] = {}
        room = _LARGEST // 2
        for each in reversed(stored):
            if room > 0 and (each.dir in blobs or len(blobs) < _MOST_RECORDS // 2):
                blobs.setdefault(each.dir, []).append(each.blob[-room:])
                room -= len(each.blob)
        merged = [_Sent(place, b"".join(reversed(parts))) for place, parts in blobs.items()]
        journal.rewrite(self._path, *reversed(merged), flush=False)
