"""Reading what a command line names: a description, or a batch script beside one."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

from rvce.client.folder import DEFAULT_FILE, state_folder
from rvce.client.run import plan
from rvce.client.run.journal import RunPlan
from rvce.core import limits
from rvce.core.errors import UsageError
from rvce.core.text import printable

if TYPE_CHECKING:
    from rvce.desc.model import Description

_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs", ".py")


def params(overrides: list[str]) -> dict[str, str]:
    from rvce.desc import load

    return load.parse_overrides(overrides)


def described(file: Path, overrides: list[str], host: str | None = None) -> Description:
    from rvce.desc import load

    if file.is_file():
        state_folder(file.parent)  # where the parser keeps its work for the next command
    return on_host(load.load(file, overrides=params(overrides)), host)


def on_host(description: Description, host: str | None) -> Description:
    """The same description for another host, with that host's own defaults."""
    from rvce.desc import load

    if host in (None, description.remote.host):
        return description
    assert host is not None
    remote = load.remote_for_host(host, description.folder)
    remote = dataclasses.replace(remote, dir=description.remote.dir)
    backend = remote.backend or (description.job.backend if host != "local" else None)
    job = dataclasses.replace(description.job, backend=backend)
    return dataclasses.replace(description, remote=remote, job=job)


def to_run(
    file: Path,
    words: list[str] | None,
    overrides: list[str],
    *,
    host: str | None = None,
    local: bool = False,
) -> tuple[Description, RunPlan]:
    """`words` are those after `--`."""
    script = _batch_script(file)
    path = file if script is None else Path(DEFAULT_FILE)
    if (words or script) and host and path == Path(DEFAULT_FILE) and not path.exists():
        from rvce.desc import load

        description = on_host(load.load_text("", Path.cwd()), host)
    else:
        description = described(path, overrides, host)
    intent = dataclasses.replace(plan.to_run(description), overrides=params(overrides))
    if script is not None:
        intent = plan.with_script(intent, file.name, script, words or ())
    elif words and any(words):
        intent = plan.with_command(intent, words)
    elif words is not None:
        raise UsageError("no command follows --")
    return description, plan.as_rehearsal(intent, description) if local else intent


def _batch_script(file: Path) -> str | None:
    """Its text, if it starts with `#!` or with a scheduler's directives."""
    if file.suffix == ".desc" or not file.is_file():
        return None
    with file.open("rb") as opened:
        data = opened.read(limits.DESCRIPTION_BYTES + 1)
    if not re.match(rb"#!|(\s*#.*\n)*?\s*#(SBATCH|PBS)\s", data[:4096]):
        if file.suffix in _SCRIPT_SUFFIXES:
            raise UsageError(
                f"{printable(str(file))} is not a description, and a script must start with `#!`. "
                "Add that line, or give a command: `rvce run -- COMMAND`"
            )
        return None
    if len(data) > limits.DESCRIPTION_BYTES:
        raise UsageError(f"{printable(str(file))} is over {limits.DESCRIPTION_BYTES >> 20} MiB")
    return data.decode(errors="surrogateescape")
