"""What the near end does when a far end will not take a job until its `[python]` is settled.

It has the far end surveyed, and sends what that lacks: pip, and then perhaps the packages.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rvce.client.folder import state_folder
from rvce.client.records.store import tree_state
from rvce.client.remote.session import Session
from rvce.client.scan.git import of as git_of
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import FileError, NotAllowedError, ProtocolError, PythonNeededError
from rvce.core.messages.python import Absent, Lack, Supply, Survey, Target
from rvce.core.model.origin import Git
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.python.recipe import digest
from rvce.core.storage import durable, records
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Message
from rvce.core.sync.scan import Scanner, Source
from rvce.core.sync.send.sender import Sender
from rvce.core.sync.state import TreeState
from rvce.core.text import plural, size_text
from rvce.core.wire.channel import Channel, Done
from rvce.core.wire.frames import M
from rvce.desc.python.section import recipe_of

_KEPT_FOR = 7 * 86400


def call(session: Session, request: Message, reply: type[M], spec: JobSpec) -> M:
    """`Session.call`, for a request that submits `spec` and sends no files."""
    folder = session.records.folder if session.records else Path.cwd()

    def source() -> Source:
        everything = (PathRule(".", gitignore=True),)
        return Outgoing(tree_state(folder), everything, (), spec.fetch, False).scan()

    def exchange(channel: Channel) -> M:
        channel.send(request)
        try:
            return channel.receive(reply)
        except PythonNeededError as needed:
            Supplier(session, folder, spec, source, git_of(folder)).settle(channel, needed)
        channel.send(request)
        return channel.receive(reply)

    return session.converse(exchange)


class Supplier:
    """Settles one spec's `[python]`. `source` gives the job's files, should a project be built.

    Downloading may run a package's own code here, so it is refused if the job is another `actor`'s.
    """

    def __init__(
        self,
        session: Session,
        folder: Path,
        spec: JobSpec,
        source: Callable[[], Source],
        git: Git | None,
        actor: str = "",
    ) -> None:
        self._actor = actor
        self._session, self._folder, self._spec = session, folder, spec
        self._source, self._git, self._best = source, git, (0, -1)
        self._resumed = ""  # to be said once it is known how much is left

    def settle(
        self, channel: Channel, needed: PythonNeededError, replacing: bool = False
    ) -> tuple[str, ...]:
        """Afterwards the refused request may be repeated on the same channel.

        If that was `replacing` jobs, this returns their tokens.
        """
        own, wanted = self._spec, str(needed)
        recipe = own.recipe if own.python == wanted else ""
        spec = JobSpec(env=own.env, params=own.params, setup=own.setup, python=wanted)
        place = self._place(wanted)
        with Lock(place.with_suffix(".lock")):
            for turn in ("first", "after pip", "after packages"):
                if (place / "offer").exists():
                    offer = records.loads(Supply, (place / "offer").read_bytes())
                    self._send(channel, offer, place / "files", is_resumed=turn == "first")
                durable.remove_tree(place)
                channel.begin()
                workspace = self._session.settings.dir
                channel.send(Survey(workspace, replace(spec, recipe=recipe), replacing))
                lack, recipe = channel.receive(Lack), ""
                if not lack.target:
                    channel.begin()
                    return lack.replaced
                files = durable.private_folder(place / "files")
                offer = self._download(lack.target, "" if lack.pip else wanted, files)
                durable.write_file(place / "offer", records.dumps(offer))
        raise ProtocolError("the other end keeps asking for Python packages")

    def _place(self, recipe: str) -> Path:
        """Where downloads are kept until all have arrived, so that a resumed run sends the same."""
        folder = durable.private_folder(state_folder(self._folder) / "wheels")
        for old in folder.glob("[!.]*"):
            if old.stat().st_mtime < time.time() - _KEPT_FOR:
                durable.remove_tree(old)
        return folder / digest(self._session.settings.host, recipe, self._spec.setup)

    def _download(self, target: Target, name: str, folder: Path) -> Supply:
        from rvce.client.python.download import Downloader

        host, say = self._session.settings.host, self._session.observer.on_notice
        downloader = Downloader(target, folder, self._folder, self._session.observer.on_warning)
        if not name:
            say(f"Python {target.version} on {host} has no pip, or too old a one")
            return Supply(target.id, install=downloader.pip())
        if self._actor:
            raise NotAllowedError(
                f"{host} cannot get this job's Python packages by itself. Downloading them here "
                "may run their code, so first run the same [python] once with `rvce run`."
            )
        recipe = recipe_of(self._spec) if name == self._spec.python else None
        if not recipe:
            raise FileError(
                "the job's [python] is not known in this folder. Run it without --same."
            )
        say(f"{host} cannot get the Python packages by itself, so they are downloaded here")
        return Supply(target.id, name, *downloader.packages(recipe, self._source, self._git))

    def _send(self, channel: Channel, offer: Supply, folder: Path, is_resumed: bool) -> None:
        files, session = (*offer.install, *offer.build), self._session
        channel.begin()
        channel.send(offer)
        places = set(channel.receive(Absent).places)
        if absent := {name for place, name in enumerate(files) if place in places}:
            size = size_text(sum((folder / name).stat().st_size for name in absent))
            what = plural(len(absent), "Python package") if offer.recipe else "pip"
            there = len(set(files) - absent)
            rest = f"; it has the other {there} already" * bool(there)
            if is_resumed:
                self._resumed = f"going on with {what} for {session.settings.host}"
            else:
                session.observer.on_notice(
                    f"sending {what} to {session.settings.host}, {size}{rest}"
                )
        state = TreeState(folder, 0)

        def scan() -> Source:
            source = Source(state.root)
            rules = (PathRule(name, compress=False, literal=True) for name in set(files))
            with state.stats as stats:
                Scanner(source, stats, lambda rule, top: lambda path, is_folder: False).add(rules)
            return source

        sender = Sender(
            channel,
            state,
            "wheels",
            self._progress,
            has_parts=True,
            recall=lambda digests: (set(digests), (session.settings.dir,)),
        )
        sender.send(scan(), scan)
        channel.receive(Done)
        session.progressed()

    def _progress(self, done: int, total: int) -> None:
        if self._resumed and total > done:
            self._session.observer.on_notice(f"{self._resumed}, {size_text(total - done)} left")
            self._resumed = ""
        if done and (total, done) != self._best:
            self._best = (total, done)
            self._session.progressed()
        self._session.transferring(True, done, total)
        self._session.observer.on_transfer("send", done, total)
