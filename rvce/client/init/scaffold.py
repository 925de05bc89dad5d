"""`rvce init`: a short, commented description for a folder. It never replaces a file."""

from __future__ import annotations

import itertools
import os
import shlex
from pathlib import Path

from rvce.client.init.survey import Survey, survey
from rvce.client.scan import git
from rvce.core.errors import UsageError
from rvce.core.model.clusters import CLUSTERS
from rvce.core.sync.scan import real_path
from rvce.desc import compose, load


def write_description(path: Path, host: str = "local") -> Survey:
    """Returns what the folder was found to hold."""
    folder = path.absolute().parent
    if not folder.is_dir():
        raise UsageError(f"there is no folder {path.parent} to describe")
    load.remote_for_host(host, folder)  # refuses what is no host
    found = survey(folder)
    text = _text(found, host, _uses_git(folder))
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(
            f"{path} exists, and is left as it is. Edit it, or try `rvce init other.desc`."
        ) from None
    return found


def _uses_git(folder: Path) -> bool:
    ignore_files = itertools.chain(folder.glob(".gitignore"), folder.glob("*/.gitignore"))
    return bool(git.checkout_of(real_path(os.fsencode(folder))) or any(ignore_files))


def _text(found: Survey, host: str, uses_git: bool) -> str:
    ignore = [compose.pattern(name) for name in found.products]
    send = [".  # the whole folder, less .git, what is ignored and what is fetched"]
    if uses_git:
        send = [
            ".  gitignore=yes  # the whole folder, less what git ignores and what is fetched",
            "# If the job needs data that git ignores, name it here too.",
        ]
    backend = max(CLUSTERS, key=lambda name: CLUSTERS[name].title == found.kind)  # else the first
    parts = [
        ["# `rvce check` checks this file; `rvce run` sends, builds, runs and fetches."],
        [
            "[remote]",
            f"host = {host}  # an ssh alias or user@host; `local` is this machine",
            f"# backend = {backend}  # on a cluster",
        ],
        ["[mkdir]", *found.results],
        ["[send]", *send],
        ["[ignore]", *ignore] if ignore else [],
        _setup(found),
        _python(found),
        ["[build]", *found.build] if found.build else [],
        _job(found),
        _run(found),
        ["[fetch]", *(f"{name}  optional=yes" for name in found.results)],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def _setup(found: Survey) -> list[str]:
    return ["[setup]", f"# module load {'openmpi' if found.mpi else 'gcc'}"] if found.build else []


def _python(found: Survey) -> list[str]:
    lines = [f"{key} = {', '.join(values)}" for key, values in found.python.items()]
    return ["[python]", *lines, "# python = python3.12"] if lines else []


def _job(found: Survey) -> list[str]:
    if found.script:
        return []
    sizes = ["parallel = mpi", "ranks = 2"] if found.mpi else ["# cpus = 4"]
    return ["[job]", *sizes, "# memory = 2G", "# time = 30m"]


def _run(found: Survey) -> list[str]:
    if found.script:
        return [
            "[run]",
            f"# `rvce run {shlex.quote(found.script)}` submits the script with its own directives.",
            "# Plain `rvce run` runs it as an ordinary script, without them:",
            str(found.run),
        ]
    other = [f"# Or perhaps: {found.other}"] if found.other else []
    if found.run:
        return ["[run]", *other, found.run]
    return ["[run]", "# Put your own command here.", *other, "ls"]
