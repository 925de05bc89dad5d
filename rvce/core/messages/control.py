"""Requests about jobs that exist already, and their replies."""

from __future__ import annotations

from dataclasses import field

from rvce.core.model.filter import Filter
from rvce.core.model.origin import Origin
from rvce.core.model.spec import Alteration, Command, JobSpec
from rvce.core.model.status import Cursor, JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.storage.records import Frozen, Message

INPUT_AHEAD = 16 << 20  # how much input may be sent that its step has not read


class Await(Message, code=0x0410):
    """Follow a job without its output, until it ends or, with `start`, until it runs."""

    id: str
    start: bool = False


class ReadLog(Message, code=0x0411):
    """Send a job's log, as following does. `tail` counts only until the cursor has moved."""

    id: str
    cursor: Cursor = field(default_factory=Cursor)
    follow: bool = False
    tail: int | None = None
    grep: str | None = None
    build: bool = False
    attempt: int | None = None
    may_skip: bool = False
    places: bool = False  # send `Places` first
    count: bool = False  # search the whole log, and send `Counted` ahead of its `tail`


class Counted(Message, code=0x0424):
    """How many lines of a log matched when it was opened, and how many of those are not sent."""

    log: str
    lines: int
    omitted: int


class ListJobs(Message, code=0x0412):
    """The jobs named, or else those that match, from the newest that is older than `before`."""

    ids: tuple[str, ...] = ()
    filter: Filter = field(default_factory=Filter)
    limit: int = 200
    before: int | None = None
    finished: int | None = None  # at most this many of them may be finished jobs
    steps: bool = False
    tasks: bool = False
    watch: bool = False  # go on sending pages, each with only the jobs that changed


class TaskBatch(Message, code=0x0413):
    """Some of an array's tasks, sent ahead of its page."""

    job: str
    tasks: tuple[JobStatus, ...]


class Page(Message, code=0x0414):
    """Some of a list of jobs. `before` asks for the next page, and is None on the last."""

    jobs: tuple[JobStatus, ...] = ()
    before: int | None = None
    gone: tuple[str, ...] = ()  # while watching: no longer listed
    last: bool = True


class Control(Message, code=0x0415):
    """Apply a verb to the jobs named, or else to all that match. `token` makes a repeat safe."""

    verb: JobVerb
    token: str
    ids: tuple[str, ...] = ()
    filter: Filter = field(default_factory=Filter)
    actor: str = ""
    reason: str = ""
    text: str = ""
    alteration: Alteration | None = None
    force: bool = False


class Effect(Frozen):
    """What a verb did to one job. `error` is the kind of a refusal, which `text` explains."""

    id: str
    text: str
    changed: bool = False
    error: str | None = None


class Effects(Message, code=0x0416):
    effects: tuple[Effect, ...] = ()


class ReadHistory(Message, code=0x0417):
    ids: tuple[str, ...]


class HistoryEntry(Frozen):
    at: float
    id: str
    action: str
    actor: str = ""
    detail: str = ""
    reason: str = ""


class History(Message, code=0x0418):
    entries: tuple[HistoryEntry, ...] = ()


class Allocate(Message, code=0x0419):
    spec: JobSpec
    dir: str
    token: str
    actor: str = ""


class Allocated(Message, code=0x041A):
    id: str


class Execute(Message, code=0x041B):
    """Add a step to job `id`, or with none run unqueued in `dir`.

    `InputWanted` comes first, and again as the input moves on. Otherwise it is answered as
    following is, while `Input` travels the other way. The near end closes with `Done`.
    """

    command: Command
    token: str
    id: str | None = None
    dir: str = ""
    actor: str = ""
    cursor: Cursor = field(default_factory=Cursor)
    cancel: bool = False  # stop the step that this token started
    places: bool = False  # send `Places` before the output


class InputWanted(Message, code=0x041C):
    """`offset` bytes of input are stored, and the step has `read` at least so many."""

    offset: int = 0
    read: int = 0
    whole: bool = False  # its end is stored too


class Input(Message, code=0x041D):
    offset: int = 0
    blob: bytes = b""
    last: bool = False
    size: tuple[int, int] | None = None


class Feed(Message, code=0x041E):
    """Give input to a job that has a console. It goes as `Execute` does, but with no output.

    The latest `token` has the input to itself. With `again`, that must still be this one.
    """

    id: str
    token: str
    again: bool = False


class AbandonInput(Message, code=0x041F):
    """No more input will come: cancel the job if it lacks some. Answered by `Effects`, if so."""

    id: str
    token: str


class Describe(Message, code=0x0420):
    """Asks for what a folder must know to take over a job that it did not submit."""

    job: str


class Described(Message, code=0x0421):
    token: str
    spec: JobSpec
    text: str = ""
    origin: Origin | None = None


class Preview(Message, code=0x0422):
    """Asks what would be submitted. Answered by `Accepted`, with that as its notices."""

    dir: str
    spec: JobSpec


class AwaitRelease(Message, code=0x0423):
    """Asks for `Done` once these jobs no longer need the workspace's files."""

    jobs: tuple[str, ...]
    to_the_end: bool = False  # their snapshots were not enough, as it is `share` that would change
