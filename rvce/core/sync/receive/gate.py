"""Where a receiver's owner has its say in a sync."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rvce.core.sync.manifest import Rows
from rvce.core.sync.plan import Plan
from rvce.core.sync.receive.stage import Stage
from rvce.core.sync.state import TreeState


class Gate:
    """Lets every sync through. Each method but `other_trees` may raise, to stop it.

    A plan is judged when it is made, to spare the link, and again under the tree's lock. From that
    second judgement to `committed`, the lock is not released.
    """

    def fit(self, target: Rows) -> Rows:
        """What the sender has, as far as this tree can hold it."""
        return target

    def judge(self, plan: Plan) -> bool:
        """Whether the plan is for the tree. If it is not, `set_aside` gets the files."""
        return True

    def admit(self, plan: Plan) -> None:
        """The plan is for the tree, and is safe as far as the files go."""

    def committing(self, plan: Plan) -> None:
        """The tree is about to change."""

    def set_aside(self, plan: Plan, target: Rows, stage: Stage) -> bytes | None:
        """Take the content of the plan's steps from `stage`, and say where the files are now."""

    def keeps_time(self) -> Callable[[bytes], bool]:
        """The test for a file that must not be made to look newer."""
        return lambda path: False

    def committed(self, plan: Plan, target: Rows, digest: bytes) -> None:
        """The files of the manifest `target` are in the tree, or have been set aside."""

    def other_trees(self, names: tuple[str, ...]) -> Iterable[TreeState]:
        """Those of the trees that the sender has named from which content may be copied."""
        return ()
