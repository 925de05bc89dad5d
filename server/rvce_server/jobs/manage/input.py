"""Receiving a step's input from the near end, into the files that the runner reads.

The input's end is stored only after every byte before it, so a part never looks like the whole.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.messages.control import INPUT_AHEAD, Input, InputWanted
from rvce.core.messages.following import Finished
from rvce.core.model.status import JobStatus
from rvce.core.wire import resumable
from rvce.core.wire.channel import Channel, Done
from rvce_server.jobs.exec_step import ExecStep
from rvce_server.store.state import Task

_TELL_EVERY = 1 << 20  # bytes, so that typing is never answered
_LOOK_EVERY = 0.05  # at how much the step has read, while the sender may be waiting for that


def is_whole(step: ExecStep) -> bool:
    return (step.folder / "input-ended").exists()


class InputReceiver:
    """Stores one connection's input, on a thread of its own, for as long as it `is_wanted`."""

    def __init__(
        self,
        step: ExecStep,
        channel: Channel,
        task: Task,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        self._step, self._channel, self._task, self._is_wanted = step, channel, task, is_wanted
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._told = InputWanted()
        self._telling = threading.Lock()
        self._over = False
        self._trouble = ""
        self.delivered = False  # the near end has had the ending

    def start(self, more: bool = False) -> None:
        self._told = self._progress()
        self._channel.send(self._told, more=more)
        self._thread.start()

    def take_trouble(self) -> str:
        """Why the input cannot be whole, if so. The caller must then stop the step."""
        if trouble := self._trouble:
            self._trouble = ""
        return trouble

    def finish(self, ending: JobStatus) -> None:
        """Send the ending, which nothing may follow, and wait until the near end has it."""
        with self._telling:
            self._over = True
        self._channel.send(Finished(ending))
        self._thread.join()

    def _receive(self) -> None:
        with suppressed("receiving input", RvceError):
            while True:
                is_held_up = self._told.offset - self._told.read > INPUT_AHEAD // 2
                if self._channel.poll(_LOOK_EVERY if is_held_up else None):
                    message = self._channel.receive_frame().parse(Input, Done)
                    if not isinstance(message, Input):
                        break
                    self._store(message)
                with self._telling, suppressed("measuring the input", OSError):
                    self._tell()
            self.delivered = True

    def _store(self, piece: Input) -> None:
        try:
            if not self._over and self._is_wanted() and piece.offset <= self._stored():
                self._step.give(piece.blob, piece.offset, piece.last, piece.size)
        except OSError as error:
            self._over, self._trouble = True, f"its input could not be stored: {error.strerror}"

    def _tell(self) -> None:
        now, told = self._progress(), self._told
        moved = max(now.offset - told.offset, now.read - told.read) >= _TELL_EVERY
        if not self._over and (moved or now.whole != told.whole):
            self._told = now
            self._channel.send(now)

    def _stored(self) -> int:
        return resumable.stored(self._step.folder / "input")

    def _progress(self) -> InputWanted:
        whole, stored = is_whole(self._step), self._stored()
        try:
            read = int((self._step.folder / "input-read").read_bytes()) << 20
        except (OSError, ValueError):
            # The runner of an older release does not say, and must not be kept waiting.
            number = self._task.commands.get(self._step.token, 0)
            read = stored if number in self._task.steps and self._task.steps[number].started else 0
        return InputWanted(stored, read, whole)
