"""Listing a far folder, and saying which of it is already here."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rvce.client.browse.copies import Copies, Here
from rvce.client.browse.places import is_outside
from rvce.client.records.results import ResultFolders
from rvce.client.remote.session import Session
from rvce.core.messages.browsing import Entry, ListFolder, Listing, Place
from rvce.core.model.ids import Id
from rvce.core.storage.records import Frozen
from rvce.core.wire.channel import Channel


class Listed(Frozen):
    """A far entry. Its `path` is as `cat` takes it, and `here` is None if there is no copy."""

    path: str
    entry: Entry
    here: Here | None


def list_folder(
    session: Session, folder: Path, place: Place, show: Callable[[list[Listed]], None]
) -> str:
    """Call `show` with each page. After a cut the listing goes on from the last name shown.

    Returns the id of the job or task whose snapshot it was, if it was one.
    """
    request, copies = ListFolder(place), Copies(folder)
    homes = _Homes(session, folder, place)

    def listed(page: Listing, entry: Entry) -> Listed:
        path = posixpath.normpath(posixpath.join(place.path, entry.name))
        local = homes.of(path, entry.name if page.of_tasks else page.snapshot)
        return Listed(path, entry, copies.compare(local, entry) if local else None)

    def converse(channel: Channel) -> str:
        nonlocal request
        session.expect(channel, [place.job])
        channel.send(request)
        while True:
            page = channel.receive(Listing)
            show([listed(page, entry) for entry in page.entries])
            session.progressed()
            if not page.more:
                return page.snapshot
            if page.entries:
                request = replace(request, after=page.entries[-1].name)

    return session.converse(converse)


class _Homes:
    """Where in the project's folder a fetch puts a job's far paths."""

    def __init__(self, session: Session, folder: Path, place: Place) -> None:
        self._id, self._name, self._apart = Id.read(place.job), "", False
        number = str(self._id.job) if self._id else ""
        if number and (record := session.record_of(number)):
            folders = ResultFolders(folder)
            name = folders.choose(record.token, session.settings.host, number).replace("{}", number)
            self._name = name if folders.owner(f"results/{name}".encode()) == record.token else ""
            self._apart = record.plan.apart

    def of(self, path: str, snapshot: str) -> str | None:
        """`snapshot` is the job or task whose snapshot holds `path`, if any does."""
        if is_outside(path) or path.partition("/")[0] == "..":
            return None
        if not (snapshot or self._apart):
            return path
        task = Id.parse(snapshot).task if snapshot else None
        if task is not None and self._id and self._id.task is None:
            path = path.partition("/")[2]  # it begins with the task's id
        suffix = "" if task is None else f"_{task}"
        return f"results/{self._name}{suffix}/{path}".rstrip("/") if self._name else None
