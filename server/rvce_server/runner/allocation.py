"""Where an attempt runs. The defaults suit one machine; a cluster's back end overrides them."""

from __future__ import annotations

from dataclasses import dataclass, field

from rvce.core.storage.records import Frozen
from rvce_server.store.events import Outcome


class Share(Frozen):
    """A step's part of the allocation."""

    step: int
    cpus: int  # per rank
    ranks: int
    memory: int | None = None
    tty: bool = False
    node: int | None = None  # which of the job's, if the runner has chosen
    gpus: tuple[int, ...] = ()  # its own, as places in the list of the job's on a node


@dataclass
class Allocation:
    env: dict[str, str] = field(default_factory=dict)  # laid over the login shell's variables
    host: str = ""  # the scheduler's name for this node
    nodes: int = 1  # that a step may be put on

    def wrap(self, share: Share, argv: list[str], env: dict[str, str]) -> list[str]:
        """The command that starts a step. `env` is the step's own, and may be changed."""
        return argv

    def on_each_node(self) -> tuple[int, list[str]]:
        """How many nodes there are, and a command that runs its arguments on each of them.

        It may run them more than once on a node. Raises OSError if the nodes cannot be listed.
        """
        return 1, []

    def signal(self, step: int, number: int) -> bool:
        """Deliver a signal to a step, or return False to leave it to the runner."""
        return False

    def was_delivered(self, step: int, number: int) -> bool:
        """False if a signal that `signal` took on is known to have reached no process."""
        return True

    def usage(self, step: int) -> tuple[float, int] | None:
        """An ended step's CPU seconds and peak memory, if the runner could not see them."""
        return None

    def conclude(self, outcome: Outcome, terminated: bool) -> Outcome:
        """The last word before the exit record. `terminated`: the runner was sent SIGTERM."""
        return outcome
