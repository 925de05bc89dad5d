"""`rvce run --tty` and `--stdin`: giving a job this command's input while it is followed.

A keyboard can be given again by `rvce resume`. Piped input cannot, so a job that is left without
all of it is cancelled. It is never told that its input has ended.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from rvce.cli.keyboard import Keyboard, terminal_size, terminal_variables
from rvce.cli.piped_input import PipedInput
from rvce.cli.terminal import Terminal
from rvce.client.observer import say
from rvce.client.remote.job_input import JobInput, abandon
from rvce.client.remote.session import Session
from rvce.client.run.lifecycle import Run
from rvce.core.errors import LinkError, LoginError, RvceError
from rvce.core.log import suppressed
from rvce.core.model.spec import ConsoleSpec

_PARTING = 2.0  # seconds for the keys before a detach


def console_for(tty: bool) -> ConsoleSpec:
    return (
        ConsoleSpec(terminal_size(), terminal_variables(), os.isatty(0)) if tty else ConsoleSpec()
    )


class Attendant:
    """Gives one run's job its input. `while_following` is the run's companion."""

    def __init__(self, run: Run, terminal: Terminal) -> None:
        assert run.plan.spec.console
        self._console, self._terminal, self._label = run.plan.spec.console, terminal, run.plan.label
        self._has_pipe = bool(run.options.console) and not self._console.typed
        self._owes_input = self._has_pipe
        self._job = ""
        self._cancelled = self._escaped = False

    def while_following(self, session: Session, id: str) -> contextlib.AbstractContextManager[None]:
        self._job = self._label + id
        if self._has_pipe:
            return self._piping(session, id)
        if self._console.typed and os.isatty(0):
            return self._typing(session, id)
        if self._console.typed:
            self._terminal.on_notice(
                f"job {self._job} has a terminal. To type to it, run `rvce resume` on one."
            )
        return contextlib.nullcontext()

    def loss(self) -> str:
        """What to say of a run that stopped early, if it cannot simply be resumed."""
        if self._cancelled:
            return f"job {self._job} is cancelled, because its input was cut short."
        if not self._owes_input:
            return ""
        job = f"job {self._job}" if self._job else "its job, if it has one"
        return f"the run's input was cut short, so run it again. `rvce resume` cancels {job}."

    @contextlib.contextmanager
    def _typing(self, session: Session, id: str) -> Iterator[None]:
        terminal = self._terminal

        def detach() -> None:
            self._escaped = True
            if not sending.input.drain(_PARTING):
                say("warning: the last keys that were typed have not reached the job")
            session.interrupt()

        def attach() -> None:
            terminal.keyboard = stack.enter_context(Keyboard(sending.input, detach))
            terminal.on_notice(f"job {self._job} has this terminal. To detach, type Enter ~ .")

        with self._sending(session, id) as sending, contextlib.ExitStack() as stack:
            terminal.when_running = attach
            try:
                yield
            except LinkError:
                if self._escaped:
                    raise KeyboardInterrupt from None
                raise
            finally:
                terminal.on_output_end()
                terminal.keyboard = terminal.when_running = None

    @contextlib.contextmanager
    def _piping(self, session: Session, id: str) -> Iterator[None]:
        try:
            with self._sending(session, id) as sending:
                pipe = PipedInput(sending.input, session.interrupt, bool(self._console.tty))
                try:
                    with pipe:
                        yield
                except LinkError as error:
                    raise (pipe.error or error) from None
                finally:
                    self._owes_input = not sending.input.is_delivered
        except (LinkError, LoginError):
            raise
        except BaseException:
            if self._owes_input:
                self._abandon(session, id)
            raise
        self._owes_input = False

    @contextlib.contextmanager
    def _sending(self, session: Session, id: str) -> Iterator[JobInput]:
        sending, has_ended = JobInput(session, id, session.interrupt), False
        sending.start()
        try:
            yield sending
            has_ended = True
        except LinkError as error:
            raise (sending.error or error) from None
        finally:
            sending.close(has_ended)

    def _abandon(self, session: Session, id: str) -> None:
        self._terminal.on_notice(f"job {self._job} may lack some input, and if so is being stopped")
        with suppressed("cancelling a job", RvceError), session.beside(self._terminal) as other:
            self._cancelled, self._owes_input = abandon(other, id), False
