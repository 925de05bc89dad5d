"""The receiver's side of a sync. It trusts nothing that the sender says."""

from __future__ import annotations

import dataclasses
import functools
import os
import socket
import stat
from dataclasses import dataclass
from pathlib import Path

from rvce.core.errors import ConflictError, DiskFullError, FileError, LinkError, ProtocolError
from rvce.core.messages.sync import Chunks, Committed, Copy, End, Held, Like, Need, Offer, Pack
from rvce.core.storage import durable
from rvce.core.sync import content, listing, manifest, plan
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import Progress
from rvce.core.sync.plan import Plan, Policy, Step
from rvce.core.sync.receive import commit, nearby, survey, times
from rvce.core.sync.receive.download import Download
from rvce.core.sync.receive.gate import Gate
from rvce.core.sync.receive.stage import Stage, name_of
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.state import TreeState
from rvce.core.text import plural, printable, some
from rvce.core.wire import compression, frames
from rvce.core.wire.channel import Channel

_MANY = 10_000  # files, for which the commit's flush takes long enough to start it early


@dataclass
class Work:
    """An offer that has been understood."""

    offer: Offer
    offered: Change  # in the sender's terms, which give the reference numbers
    own: Change  # against the manifest held here
    target: manifest.Rows  # as it is to be in this tree
    held_digest: bytes
    others: list[bytes]  # the digests of what other sync pairs had put in the tree
    plan: Plan
    wanted: dict[str, Step]  # the first step for each content
    download: Download
    lacking: int  # bytes


class Receiver:
    """Takes a sync from a `Sender` into a tree, as far as `policy` and `gate` allow."""

    def __init__(
        self,
        channel: Channel,
        state: TreeState,
        pair: str,
        policy: Policy,
        progress: Progress = lambda done, total: None,
        gate: Gate | None = None,
    ) -> None:
        self._gate = gate or Gate()
        self._channel, self._state, self._policy, self._progress = channel, state, policy, progress
        self._pair = f"in-{pair}"
        self._tree = Tree(state.root)

    def receive(self, first: Offer) -> Committed:
        """Go through rounds until the tree is committed. The caller passes on the result."""
        stage = self._stage
        try:
            with self._tree:
                return self._rounds(first)
        except (OSError, FileError):
            if stage.folder.exists():
                raise
            raise _taken_over() from None

    def _rounds(self, first: Offer) -> Committed:
        work = self._consider(first)
        while True:
            frame = self._channel.receive_frame()
            if frame.command == Offer.CODE:
                work = self._consider(frame.parse(Offer))
            elif work is None:
                continue  # the rest of a round that `Held` has answered
            elif frame.command != End.CODE:
                self._stage_content(frame, work)
            elif isinstance(result := self._conclude(work), Committed):
                return result
            else:
                work = result

    def _conclude(self, work: Work) -> Committed | Work | None:
        """Commit, or else ask for what is missing and return the work that goes on."""
        while not (missing := self._missing(work)):
            if committed := self._commit(work):
                return committed
            # Another sync has changed the tree since the plan was made.
            again = self._consider(dataclasses.replace(work.offer, start=work.offer.length))
            if again is None:
                return None
            work = again
        self._ask_for(missing, work)
        return work

    @functools.cached_property
    def _stage(self) -> Stage:
        with commit.locked(self._state):
            return Stage(self._state.sync / self._pair)

    def _consider(self, offer: Offer) -> Work | None:
        """None, with `Held` sent, if the offer cannot be read yet."""
        stage = self._stage
        held = self._state.manifest(self._pair)
        name = f"listing-{offer.base[:16].hex()}-{offer.target[:16].hex()}-{offer.length}"
        if not 0 <= offer.start <= offer.length <= listing.MOST_BYTES:
            raise ProtocolError("the other end offered an oversized list of files")
        if offer.base not in (held.tag, manifest.EMPTY):
            self._channel.send(Held(held.tag))
            return None
        self._read_listing(offer, name)
        if stage.size(name) < offer.length:
            self._channel.send(Held(offer.base, stage.size(name)))
            return None
        text = Path(stage.path(name)).read_bytes() if offer.length else b""
        try:
            offered = listing.read(text, held.rows if offer.base else {})
            if offered.digest_after(offer.base) != offer.target:
                raise ProtocolError("the other end's list of files does not match its digest")
        except ProtocolError:
            stage.discard(name)
            if not offer.start:
                raise
            self._channel.send(Held(offer.base))  # a power cut spoiled the part that was staged
            return None
        own = offered if offer.base == held.tag else Change.between(held.rows, offered.target)
        others = self._others()
        target = self._gate.fit(_masked(own.target) if offer.umask else own.target)
        steps = self._plan(offer, own, target)
        wanted: dict[str, Step] = {}
        for step in steps.steps:
            if step.needs_content and manifest.size_of(step.row):
                wanted.setdefault(name_of(step.row), step)
        new = {s.path for s in steps.steps if manifest.is_folder(s.row) and not s.mode_only}
        newcomers = {n: s for n, s in wanted.items() if manifest.parent(s.path) in new}
        stage.expect({name, *wanted}, newcomers)
        lacking = sum(manifest.size_of(s.row) - stage.size(n) for n, s in wanted.items())
        download = Download(offered, self._tree, stage, self._channel.refuse)
        return Work(offer, offered, own, target, held.tag, others, steps, wanted, download, lacking)

    def _others(self) -> list[bytes]:
        tables = self._state.receivers(but=self._pair) if self._policy.mirror else ()
        return sorted(table.tag for table in tables)

    def _read_listing(self, offer: Offer, name: str) -> None:
        """It is staged like content, since a long one must survive cuts too."""
        position = offer.start
        if not position:
            self._stage.discard(name)
        while position < offer.length:
            frame = self._channel.receive_frame()
            if frame.command != frames.DATA or position + len(frame.payload) > offer.length:
                raise ProtocolError("the other end sent a damaged list of files")
            self._stage.write(name, position, frame.payload)
            position += len(frame.payload)
            self._progress(position, offer.length)

    def _plan(self, offer: Offer, change: Change, target: manifest.Rows) -> Plan:
        policy = self._policy
        leaving = change.removes if policy.mirror else []
        for other in self._state.receivers(but=self._pair) if leaving else ():
            leaving = [path for path in leaving if path not in other.rows]
        leaving = survey.without_aliases(self._tree, target, leaving)
        paths: list[bytes] | manifest.Rows = target
        if offer.quick:
            paths = sorted({p for put in change.puts for p in (put, *manifest.ancestors(put))})
        self._tree.forget()
        with self._state.stats as stats:
            found = survey.differences(self._tree, stats, (*paths, *leaving), target)
            if offer.quick and any(it is None and p in change.base for p, it in found.items()):
                found = survey.differences(self._tree, stats, (*target, *leaving), target)
        for path in {*found, *change.puts} & target.keys():
            if not policy.accepts(path, manifest.is_folder(target[path])):
                raise ProtocolError(
                    f"the other end sent {printable(path)}, which was not asked for"
                )
        made = plan.make(change.base, target, found, policy)
        self._is_for_the_tree(made, offer, target)
        return made

    def _is_for_the_tree(self, made: Plan, offer: Offer, target: manifest.Rows) -> bool:
        if not self._gate.judge(made):
            return False
        self._refuse_if_unsafe(made, offer, target)
        self._gate.admit(made)
        return True

    def _refuse_if_unsafe(self, made: Plan, offer: Offer, target: manifest.Rows) -> None:
        if made.conflicts:
            raise ConflictError(
                f"{some(made.conflicts)} changed in {printable(self._state.root)} after rvce sent "
                "it. To have the change come back, list it in [fetch] too; to leave it be, add it "
                "to [ignore]; to replace it (keeping a copy), use --force."
            )
        for folder in () if self._policy.force else offer.hollow:
            lost = [p for p in made.disturbed if p not in target and manifest.within(p, folder)]
            if lost and lost != [folder]:
                raise ConflictError(
                    f"{printable(folder) or 'the folder'} is now empty or missing here, which "
                    f"would remove {plural(len(lost), 'file')} at the far end. If it is not just "
                    "unmounted, use --force."
                )

    def _stage_content(self, frame: frames.Frame, work: Work) -> None:
        download = work.download
        try:
            if frame.command == frames.DATA:
                download.feed(frame.payload)
            elif frame.command == Copy.CODE:
                download.copy(frame.parse(Copy))
            elif frame.command == Like.CODE:
                download.note(frame.parse(Like))
            else:
                download.open(frame.parse(Pack))
        except OSError as error:
            failure = durable.file_error(error, os.path.join(self._state.root, download.path))
            if not isinstance(failure, DiskFullError):
                raise failure from None
            failure.needed = work.lacking - download.staged
            # What could not be written is asked for again, if the store gave up some room.
            if not self._state.store.make_room():
                raise failure from None
        self._progress(min(download.staged, work.lacking), work.lacking)
        if len(work.wanted) > _MANY and download.staged > 0.7 * work.lacking:
            self._stage.flush_ahead()

    def _missing(self, work: Work) -> list[Step]:
        missing = [s for name, s in work.wanted.items() if not self._stage.holds(name, s.row)]
        if not missing:
            return []
        changing = {step.path for step in work.plan.steps}
        staying = {path: row for path, row in work.own.target.items() if path not in changing}
        # The near end's store has other hosts' files, after which this one may not ask.
        held, stored = [staying, work.own.base], self._policy.mirror
        missing = nearby.stage_from(self._state, held, missing, self._stage, stored)
        for other in self._gate.other_trees(work.offer.elsewhere) if missing else ():
            held = [table.rows for table in other.receivers()]
            missing = nearby.stage_from(other, held, missing, self._stage, stored)
        return missing

    def _ask_for(self, missing: list[Step], work: Work) -> None:
        refs = work.offered.refs_of(step.path for step in missing)
        unknown, staged = set(work.offer.unknown), []
        runs: list[tuple[int, int]] = []
        for ref, step in sorted(zip(refs, missing)):
            if ref in unknown and not work.download.staged:
                self._send_chunks(ref, work.offered.origin(step.path))
            if size := self._stage.size(name_of(step.row)):
                staged.append((ref, size))
            if runs and sum(runs[-1]) == ref:
                runs[-1] = (runs[-1][0], runs[-1][1] + 1)
            else:
                runs.append((ref, 1))
        # What a failed delta brought has to come again.
        lacking = sum(manifest.size_of(s.row) for s in missing) - sum(size for _, size in staged)
        work.download.staged = min(work.download.staged, max(0, work.lacking - lacking))
        self._channel.send(Need(tuple(runs), tuple(staged), compression.available()))

    def _send_chunks(self, ref: int, path: bytes) -> None:
        descriptor = self._tree.open_file(path)
        if descriptor is not None:
            with open(descriptor, "rb"):
                from rvce.core.sync import chunks

                size = os.fstat(descriptor).st_size
                blob = chunks.pack(chunks.cut(content.blocks(descriptor, size), size))
            self._channel.send(Chunks(ref, size, blob[: 12 << 20]), more=True)

    def _commit(self, work: Work) -> Committed | None:
        """None if the plan is out of date."""
        state, made, target = self._state, work.plan, work.target
        with commit.locked(state):
            superseded = state.manifest(self._pair).tag != work.held_digest
            if superseded or not self._stage.folder.exists():
                raise _taken_over()
            if self._others() != work.others:
                return None
            if aside := not self._is_for_the_tree(made, work.offer, target):
                root, warnings = self._gate.set_aside(made, target, self._stage), []
            else:
                self._gate.committing(made)
                root = state.root
                warnings = commit.commit(
                    state, self._stage, made.steps, work.own, work.offer.target
                )
            if root and work.offer.order and self._policy.mirror:
                now, spared = state.stats.clock().st_mtime_ns, self._gate.keeps_time()
                times.put_in_order(root, work.offer.order, work.offered, now, spared)
            self._stage.remove()
            self._gate.committed(made, target, work.offer.target)
        self._progress(work.lacking, work.lacking)
        files, size = manifest.tally(step.row for step in made.steps)
        if dangling := self._dangling(made, target):
            host = socket.gethostname()
            warnings.append(f"on {host}, nothing is at the other end of the link {some(dangling)}")
        if aside:
            return Committed(files, size, 0, tuple(warnings), aside)
        if made.left:
            warnings.append(f"no longer sent, but kept since it changed there: {some(made.left)}")
        removed = sum(path not in target for path in made.disturbed)
        return Committed(files, size, removed, tuple(warnings), aside, work.offer.unsteady)

    def _dangling(self, made: Plan, target: manifest.Rows) -> list[bytes]:
        links = (s for s in made.steps if s.row and stat.S_ISLNK(manifest.mode_of(s.row)))
        found = []
        for path, text in ((step.path, manifest.tail_of(step.row)) for step in links):
            end = os.path.join(manifest.parent(path), text)
            place, sent = os.path.join(self._state.root, end), target.get(os.path.normpath(end))
            if not (manifest.is_file(sent) or manifest.is_folder(sent) or os.path.exists(place)):
                found.append(path + b" -> " + text)
        return found


def _masked(rows: manifest.Rows) -> manifest.Rows:
    """Without the permissions that this process's umask withholds."""
    os.umask(umask := os.umask(0o077))
    return {
        path: row if stat.S_ISLNK(manifest.mode_of(row)) else manifest.without(row, umask)
        for path, row in rows.items()
    }


def _taken_over() -> LinkError:
    """The rival may be the agent of a link that is already dead, so the sender must try again."""
    return LinkError("another connection took over the transfer")
