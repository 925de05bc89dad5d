"""Area 0x0B: the history of a job's metrics, of which only what the near end lacks crosses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from rvce.core.storage.records import Message, Record

Point = tuple[int, float, str]  # a match's number, the seconds into the attempt, and its value


class Series(Record, kind="series"):
    """A metric's points, or only its latest. A runner stores these, and says how they are thinned.

    Of `count` matches, it keeps those whose number is a multiple of `stride` or in `landmarks`.
    """

    name: str
    count: int = 0
    stride: int = 1
    landmarks: tuple[int, ...] = ()
    points: tuple[Point, ...] = ()

    def since(self, count: int) -> Series:
        """For a reader that knows of `count` matches."""
        return replace(self, points=tuple(point for point in self.points if point[0] >= count))


def merged(pieces: Iterable[Series]) -> tuple[Series, ...]:
    """One series for each metric, from pieces in the order in which they were made."""
    latest: dict[str, Series] = {}
    points: dict[str, list[Point]] = {}
    for piece in pieces:
        latest[piece.name] = piece
        points.setdefault(piece.name, []).extend(piece.points)
    whole = []
    for name, series in latest.items():
        kept = (it for it in points[name] if not it[0] % series.stride or it[0] in series.landmarks)
        whole.append(replace(series, points=tuple(kept)))
    return tuple(whole)


class Measures(Message, code=0x0B01):
    """The metrics of one attempt of one task: all, what is new, or with no points what is held."""

    task: int | None = None
    attempt: int = 1
    sampled: bool = False  # it has no history, so the points are what its statuses caught
    ended: bool = False  # nothing more will come
    series: tuple[Series, ...] = ()
    restarted: bool = False  # the series begin with those of the segments before it

    def continues(self, other: Measures) -> bool:
        """Whether the two number their matches alike."""
        return (self.attempt, self.sampled) == (other.attempt, other.sampled)


class ReadMetrics(Message, code=0x0B00):
    """Asks for what is not `held`, which counts only if the job's token starts with `mark`.

    Answered by `Subject`, by `Measures` for each task with news, and then by `Done`.
    """

    id: str
    attempt: int | None = None  # by default each task's latest
    mark: str = ""
    held: tuple[Measures, ...] = ()


class Subject(Message, code=0x0B02):
    """The job that the points are of."""

    mark: str = ""
    round: int = 1
    tasks: int = 1
    names: tuple[str, ...] = ()  # in its [metrics]
    warnings: tuple[str, ...] = ()
