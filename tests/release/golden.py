"""Golden files: what each release promised, one fact a line, and how today's facts compare.

A line is `SUBJECT: FACT`. A fact that starts with `requires` is a demand on callers, so it may go
but may not be added to a subject that the release had. Any other fact may be added but may not go.
"""

from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/commit"))


def breaches(promised, today):
    """A line for each way in which today's facts would break a caller of the release."""
    promised, today = set(promised), set(today)
    subjects = {_subject(line) for line in promised}
    gone = [line for line in promised - today if not _is_demand(line)]
    demands = [line for line in today - promised if _is_demand(line) and _subject(line) in subjects]
    return [f"gone: {line}" for line in sorted(gone)] + [f"new: {line}" for line in sorted(demands)]


def assert_kept(release, name, today):
    path = release / f"{name}.txt"
    promised = path.read_text().splitlines()
    assert promised, f"{path} is empty"
    if found := breaches(promised, today):
        raise AssertionError("\n  ".join([f"a promise in {path} is broken:", *found]))


def write(release, name, facts):
    """A key is left out where the line with its type says that it is there."""
    facts = set(facts)
    implied = {line.rpartition(" is ")[0] for line in facts if ": ." in line}
    (release / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(facts - implied)))


def _subject(line):
    return line.partition(": ")[0]


def _is_demand(line):
    return line.partition(": ")[2].startswith("requires ")
