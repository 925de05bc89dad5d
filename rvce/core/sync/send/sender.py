"""The sender's side of a sync.

It predicts what the receiver lacks and sends that with the offer, so the usual sync is one round.
It asks first only where a wrong guess would be dear: a first contact, a resume, much new content.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable

from rvce.core.errors import ProtocolError
from rvce.core.messages.sync import Chunks, Committed, End, Held, Need, Offer
from rvce.core.sync import listing, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change, Rows
from rvce.core.sync.packs import AnsweredEarlyError, Meter, Progress
from rvce.core.sync.scan import Source, SourceChangedError
from rvce.core.sync.send.upload import Upload, Want
from rvce.core.sync.state import SenderMemory, TreeState
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel

_WORTH_ASKING, _WORTH_WAITING = 1 << 20, 0.25  # bytes, and seconds on the link
_SHORT = 4096  # this little is sent again sooner than asked about
_WORTH_RECALLING = 64 << 10  # for less, a delta costs less than a wrong guess would
_TRIES = 5

# Given some digests: those that the receiver was sent before, and its other trees that have them.
_Recall = Callable[[list[bytes]], tuple[set[bytes], tuple[str, ...]]]


class Sender:
    """Sends a tree to a `Receiver`.

    `quick` skips the receiver's check of unchanged files. `skip_chunk_lists` never asks for chunks.
    `add_similar` may name files that the receiver has and that new ones are likely to resemble.
    What `recall` knows of is sent only if the receiver asks for it. `order` fills `Offer.order`.
    The near end `has_parts`: it need not wait for code to cross the link.
    """

    def __init__(
        self,
        channel: Channel,
        state: TreeState,
        pair: str,
        progress: Progress = lambda done, total: None,
        *,
        quick: bool = False,
        skip_chunk_lists: bool = False,
        has_parts: bool = False,
        add_similar: Callable[[Change, list[Want]], list[Want]] = lambda change, wants: wants,
        recall: _Recall = lambda digests: (set(), ()),
        order: Callable[[Source, Change], tuple[str, ...]] = lambda source, change: (),
    ) -> None:
        self.memory = SenderMemory(state, pair)
        self.delivered: Change | None = None  # all of it has left, so it may be committed
        self.committed: Rows = {}  # the entries that were new to the receiver
        self._channel, self._store, self._progress = channel, state.store, progress
        self._quick, self._skip_chunk_lists, self._has_parts = quick, skip_chunk_lists, has_parts
        self._add_similar, self._recall, self._order = add_similar, recall, order
        self._old_chunks: dict[int, Chunks] = {}
        self._kept: Change | None = None
        self._was_in_doubt = False

    def meet(self, codecs: tuple[str, ...], held: bytes) -> None:
        """Take in what a receiver that asks for a sync says of itself."""
        self.memory.note_codecs(codecs)
        if not self.memory.catch_up(held) and not held:
            self.memory.forget()

    def send(self, source: Source, scan_again: Callable[[], Source]) -> Committed:
        """Make the receiver hold `source`, or a later scan if files change on the way.

        Each later scan must take over the `restless` of the one before.
        """
        self._store.refresh()
        listed = None
        for _ in range(1000):
            try:
                answer = self._offer(source, listed)
            except SourceChangedError as error:
                source.restless.update(error.keys)
                if _TRIES in source.restless.values():
                    raise
                source, listed = scan_again(), None
                continue
            if isinstance(answer, Committed):
                return answer
            listed = answer.listing if answer.manifest == self.memory.agreed.tag else None
            if not self.memory.catch_up(answer.manifest):
                self.memory.forget()
                listed = answer.listing
        raise ProtocolError("the other end keeps refusing the list of files")

    def _offer(self, source: Source, listed: int | None) -> Committed | Held:
        """`listed` is how much of the listing the receiver has, if it has said."""
        before, self.delivered = self.memory.agreed.tag, None
        change = Change.between(self.memory.agreed.rows, source.rows)
        after = change.digest_after(before)
        wants, elsewhere = self._predict(source, change)
        unknown = [want for want in wants if not self._has_base(change, want)]
        large = [w.ref for w in unknown if manifest.size_of(source.rows[w.path]) > PIECE]
        self._was_in_doubt = self.memory.in_doubt
        if (  # a wrong guess would be dear, so the receiver is left to ask
            not self.memory.codecs
            or (_size(source, wants) > _SHORT and (not before or self._was_in_doubt))
            or any(change.origin(change.changed[ref]) in change.base for ref in large)
            or self._worth_asking(_size(source, unknown))
        ):
            wants = []
        repeated = before != after and self.memory.note_offer(change, before, after)
        text = listing.write(change)
        if listed is None:
            listed = len(text) if repeated and len(text) > _SHORT else 0
        ask_for = () if wants or self._skip_chunk_lists else tuple(large[:10_000])
        hollow = tuple(source.hollow) if change.removes or not before else ()
        offer = Offer(
            *(before, after, len(text), listed, self._quick, hollow, ask_for, elsewhere),
            *(self._order(source, change), tuple(source.unsteady[:100]), os.name == "nt"),
        )
        self._channel.send(offer, more=True)
        self._send_listing(text[listed:])

        self._old_chunks.clear()
        tries: Counter[int] = Counter()
        while isinstance(answer := self._round(source, change, wants), Need):
            tries.update(want.ref for want in wants)
            self.memory.note_codecs(answer.codecs)
            wants = self._wanted(answer, source, change, tries)
        if isinstance(answer, Committed):
            self._keep(source, change)
            self.committed = change.puts
            if answer.aside:
                self.memory.forget_offers()
            else:
                self.memory.settle(change, before, after)
        return answer

    def _worth_asking(self, size: int) -> bool:
        return size > _WORTH_ASKING and size > self._channel.rate() * _WORTH_WAITING

    def _send_listing(self, text: bytes) -> None:
        meter = Meter(self._channel, len(text), self._progress)
        for start in range(0, len(text), 16 << 10):
            self._channel.send_data(text[start : start + (16 << 10)])
            if len(text) > _SHORT:
                meter.count(16 << 10)

    def _round(self, source: Source, change: Change, wants: list[Want]) -> Committed | Held | Need:
        meter = Meter(self._channel, _size(source, wants), self._progress)
        changed, begun = None, self._channel.position
        try:
            codecs = tuple(c for c in compression.available() if c in self.memory.codecs)
            upload = Upload(
                self._channel, source, change, self._store, codecs, meter, self._has_parts
            )
            with contextlib.suppress(AnsweredEarlyError):
                upload.send(self._add_similar(change, wants))
        except SourceChangedError as error:
            changed = error
        except ImportError:  # a part is missing, and the next try need not ask what has arrived
            if self._channel.position < begun + _SHORT and not self._was_in_doubt:
                self.memory.forget_offers()
            raise
        self._channel.send(End())
        if wants or change.base:  # else the receiver may have had it all before
            self.delivered = change
        if wants and not changed and not self._channel.poll():
            self._keep(source, change)  # while the answer is on its way
        while wants and not self._channel.poll(0.2):
            meter.report()
        answer = self._answer()
        if isinstance(answer, Committed):
            meter.finish()
        elif changed:
            raise changed
        return answer

    def _answer(self) -> Committed | Held | Need:
        while (frame := self._channel.receive_frame()).command == Chunks.CODE:
            chunks = frame.parse(Chunks)
            if len(self._old_chunks) == 10_000:
                raise ProtocolError("the other end sent more chunk lists than were asked for")
            self._old_chunks[chunks.ref] = chunks
        if frame.command == Held.CODE:
            return frame.parse(Held)
        return frame.parse(Need) if frame.command == Need.CODE else frame.parse(Committed)

    def _predict(self, source: Source, change: Change) -> tuple[list[Want], tuple[str, ...]]:
        """Each new content once, and where else the receiver may look for the rest."""
        if not change.puts:
            return [], ()
        held = {row[2:] for row in change.base.values()}
        wants = {}
        for ref, path in enumerate(change.changed):
            row = change.puts[path]
            if manifest.is_file(row) and manifest.size_of(row) and row[2:] not in held:
                held.add(row[2:])
                wants[manifest.tail_of(row)] = Want(ref, path)
        worth_it = _size(source, list(wants.values())) > _WORTH_RECALLING
        sent, elsewhere = self._recall(list(wants)) if worth_it else (set(), ())
        unsent = (want for digest, want in wants.items() if digest not in sent)
        return [want for want in unsent if want.path not in source.gone], elsewhere

    def _has_base(self, change: Change, want: Want) -> bool:
        old = change.base.get(change.origin(want.path))
        return old is not None and manifest.is_file(old) and self._store.has(old)

    def _wanted(
        self, need: Need, source: Source, change: Change, tries: Counter[int]
    ) -> list[Want]:
        staged, wants = dict(need.staged), []
        if not 0 < sum(max(0, count) for _, count in need.runs) <= len(source.rows):
            raise ProtocolError("the other end asked for an impossible number of files")
        for ref in (ref for first, count in need.runs for ref in range(first, first + count)):
            path = change.file_at(ref)
            start = staged.get(ref, 0)
            if not 0 <= start < manifest.size_of(source.rows[path]):
                raise ProtocolError("the other end asked for bytes outside a file")
            # A delta, the rest of what that left staged, and then the whole file.
            if tries[ref] == 3:
                raise SourceChangedError(source.key(path))
            # A file that did not change has gone from the receiver, so it has no old version.
            delta = not tries[ref] and path in change.puts
            # A transformed block is lost whole in a cut, so they stop when cuts allow no progress.
            transform = tries[ref] < 2 and not self._skip_chunk_lists
            wants.append(Want(ref, path, start, delta, self._old_chunks.get(ref), (), transform))
        return wants

    def _keep(self, source: Source, change: Change) -> None:
        """Store what is sent, once, as the base of later deltas."""
        if change is self._kept:
            return
        self._kept = change
        self._store.keep(
            ((path, row) for path, row in change.puts.items() if manifest.is_file(row)),
            source.locate,
        )


def _size(source: Source, wants: list[Want]) -> int:
    return sum(manifest.size_of(source.rows[want.path]) - want.start for want in wants)
