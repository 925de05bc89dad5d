"""Area 0x0F: settling how the far end will get a job's Python packages, before it takes the job."""

from __future__ import annotations

from dataclasses import field

from rvce.core.model.spec import JobSpec
from rvce.core.storage.records import Frozen, Message


class Target(Frozen):
    """An interpreter, as far as the choice of wheels goes. Without pip only `version` is known."""

    id: str
    version: str
    implementation: str = ""
    abis: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    markers: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # the job's, which are part of `id`


class Survey(Message, code=0x0F00):
    """Asks what the far end lacks for a spec's `[python]`. Answered by `Lack`."""

    dir: str
    spec: JobSpec
    replace: bool = False  # the refused request had it


class Lack(Message, code=0x0F01):
    """With no `target` it lacks nothing, and will now take the job."""

    target: Target | None = None
    pip: bool = False  # it lacks pip; if not, a package index
    replaced: tuple[str, ...] = ()  # the tokens of the workspace's lately replaced jobs


class Supply(Message, code=0x0F02):
    """Offers wheels and source archives, each as `FINGERPRINT/NAME`.

    Answered by `Absent`. A sync of all the files follows, and then `Done`.
    """

    target: str
    recipe: str = ""  # with none, the one file is pip
    install: tuple[str, ...] = ()  # all that the environment is to have
    build: tuple[str, ...] = ()  # what builds may choose from


class Absent(Message, code=0x0F03):
    """The offered files that the far end does not have yet, by their places in the offer."""

    places: tuple[int, ...] = ()
