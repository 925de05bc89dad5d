"""Searching the index, so that a filter opens few folders.

The marks and the index only suggest candidates; each one's folder has the last word.
"""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.messages.control import ListJobs
from rvce.core.model import ranges, spelling
from rvce.core.model.filter import Filter
from rvce.core.model.status import State
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce_server.store import index
from rvce_server.store.store import Store


class _Postings(Record, kind="postings"):
    """The inverted index of a thousand jobs' rows. It holds while their files have this size."""

    size: int
    jobs: dict[str, dict[str, str]]  # as ranges, by field and then by value

    def having(self, field: str, fits: Callable[[str], bool]) -> set[int]:
        found = (jobs for value, jobs in self.jobs.get(field, {}).items() if fits(value))
        return set(ranges.expand(",".join(found)))


def candidates(store: Store, request: ListJobs) -> Iterator[int]:
    """The jobs that may match, newest first."""
    wanted, left, files = request.filter, request.finished, index.files(store.home)
    states, active = wanted.states or tuple(State), set(store.active())
    waiting = {state for state in states if not state.final and not state.started}
    unfinished = active if waiting - {State.HELD} else set(store.started())
    if waiting == {State.HELD}:
        unfinished |= _may_be_held(store, files, sorted(active - unfinished))
    history = left != 0 and any(state.final for state in states)
    numbers = store.numbers() if history else sorted(unfinished)
    numbers = [n for n in numbers if request.before is None or n < request.before]
    for thousand, some in _thousands(numbers):
        if wanted != Filter(wanted.states) or (wanted.states and history):
            postings = _postings(store, thousand, files.get(thousand, []))
            unknown = set(some) - postings.having("known", bool)
            for job in store.each(sorted(unknown)):
                job.reindex()
            some = sorted(unknown | _matching(postings, wanted, set(some), unfinished))[::-1]
        for number in some:
            if number in unfinished:
                yield number
            elif number not in active and left != 0 and store.has(number):
                left = left and left - 1
                yield number


def rows(store: Store) -> Iterator[index.Row]:
    """A row for each round of every job that there has been, newest job first."""
    files = index.files(store.home)
    for thousand, numbers in _thousands(store.numbers()):
        rounds: dict[int, dict[float, index.Row]] = defaultdict(dict)
        for row in index.read(files.get(thousand, [])):
            rounds[row.job][row.submitted] = row
        for number in numbers:
            known = rounds[number]
            last = known[max(known)] if known else None
            is_active = last and not last.state and (store.home / "active" / str(number)).exists()
            is_whole = last and last.state and (last.attempts or not last.started)
            for job in store.each([] if is_active or is_whole else [number]):
                known[job.submission.at] = job.reindex()
            yield from known.values()


def _matching(postings: _Postings, wanted: Filter, jobs: set[int], live: set[int]) -> set[int]:
    exact = [("project", wanted.project), ("queue", wanted.queue), ("user", wanted.user)]
    for field, value in (*exact, *(("tag", tag) for tag in wanted.tags)):
        if value:
            jobs &= postings.having(field, value.__eq__)
    if name := wanted.name:
        jobs &= postings.having("name", lambda its: its == name or fnmatchcase(its, name))
    if wanted.states:
        jobs &= postings.having("state", wanted.states.__contains__) | (jobs & live)
    return jobs


def _may_be_held(store: Store, files: dict[int, list[Path]], numbers: list[int]) -> set[int]:
    """Those of these waiting jobs that the index does not show to be free."""
    doubtful = []
    for thousand, some in _thousands(numbers):
        lengths = _postings(store, thousand, files.get(thousand, [])).jobs.get("unheld at", {})
        free = {(n, int(length)) for length, jobs in lengths.items() for n in ranges.expand(jobs)}
        doubtful += [n for n in some if (n, events_length(store, n)) not in free]
    held = set()
    for job in store.each(doubtful):
        if (row := index.row_of(job)).unheld_at is None:
            held.add(job.number)
        else:
            index.add(store.home, row)
    return held


def _postings(store: Store, thousand: int, paths: list[Path]) -> _Postings:
    cache = store.home / "index" / f"postings-{thousand}"
    size = sum(path.stat().st_size for path in paths)
    if (kept := journal.first(cache, _Postings)) and kept.size == size:
        return kept
    found: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for row in index.read(paths):
        labels = {"name": row.name, "project": row.project, "queue": row.queue, "user": row.user}
        facts = {"known": "yes", "state": row.state, "unheld at": row.unheld_at}
        for field, value in (*labels.items(), *facts.items(), *(("tag", t) for t in row.tags)):
            if value is not None:
                found[field][str(value)].add(row.job)
    jobs = {
        field: {v: spelling.spell(ns) for v, ns in each.items()} for field, each in found.items()
    }
    with suppressed("keeping the inverted index", OSError):
        journal.rewrite(cache, _Postings(size, jobs), flush=False)
    return _Postings(size, jobs)


def _thousands(numbers: list[int]) -> Iterator[tuple[int, list[int]]]:
    for thousand, some in itertools.groupby(reversed(numbers), lambda n: n // index.JOBS_A_FILE):
        yield thousand, list(some)


def events_length(store: Store, number: int) -> int:
    """The size of a job's events, which grows with every change and is cheap to learn."""
    try:
        return sum(it.stat().st_size for it in os.scandir(f"{store.home}/jobs/{number}/events"))
    except FileNotFoundError:
        return -1
