"""What to tell the user when jobs get in each other's way. Most runs never need it."""

from __future__ import annotations

from rvce.core.errors import WorkspaceBusyError
from rvce.core.text import printable, some
from rvce_server.store.job import Job

_WAYS_ON = (
    "To keep working, `rvce run --snapshot` goes ahead beside it%s. Or use `rvce resume %s` to see "
    "it through and fetch its results, --wait to do that first, --replace to cancel it and forget "
    "its results, or --force to go ahead anyway."
)
_WHY = {
    "files": "is unfinished, and this would change %s under it",
    "build": "is unfinished, and this would run a different build under it%s",
    "results": "is unfinished or unfetched, and this one has the same [fetch] paths%s",
    "inputs": "is unfinished, and this would run again a job whose work it uses%s",
}
_IF_FORCED = {
    "files": "%s changed under it, in a forced sync",
    "build": "a different build was forced under it%s",
    "results": "a job with the same [fetch] paths was forced in beside it%s",
    "inputs": "a job whose work it uses was run again under it, by force%s",
}


def refusal(
    kind: str, paths: tuple[bytes, ...], first: str, job: Job | None, ids: set[str], label: str
) -> WorkspaceBusyError:
    """`ids` are the jobs in the way. The reason is that of the `first`, which is `job`."""
    jobs = tuple(sorted(ids, key=int))
    rest = [label + id for id in jobs if id != first]
    others = f" (and so {'is job' if len(rest) == 1 else 'are jobs'} {some(rest)})" * bool(rest)
    is_fixed = not job or job.final or job.has_started or job.spec.snapshot or job.chain
    alter = f", and `rvce job alter {label}{first} snapshot=yes` gives it a copy of its own"
    ways = _WAYS_ON % (
        alter if job and job.submission.origin and not is_fixed else "",
        label + first,
    )
    return WorkspaceBusyError(
        f"job {label}{first} {_WHY[kind] % some(paths)}{others}. {ways}", jobs
    )


def if_forced(kind: str, paths: tuple[bytes, ...]) -> str:
    return _IF_FORCED[kind] % some(paths)


def of_results(
    own: str, later: str, in_turn: bool, foreign: list[bytes], lost: list[str], gone: list[str]
) -> tuple[list[str], list[str]]:
    """Notes for a fetch of the job `own`, and its losses. The job `later` has run since."""
    cause = f"{later} has run since {own}" if later else f"{own} has ended"
    notes = [f"{cause}, so what has changed since then is not fetched: {some(foreign)}"]
    notes *= bool(foreign)
    if in_turn:  # each job is meant to work on the files of those that it comes after
        return notes + [f"{cause}, and {some(gone)} is gone"] * bool(gone), []
    losses = [
        f"{some(lost)} is no longer as {own} left it (`rvce fetch {printable(first)}` brings it "
        "as it is)"
        for first in lost[:1]
    ]
    return notes, losses + [f"{some(gone)}, which {own} made, has gone from the far end"] * bool(
        gone
    )
