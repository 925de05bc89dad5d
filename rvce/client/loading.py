"""Reading what a command line names: a description, or a batch script beside one."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE, state_folder
from rvce.client.run.plan import Program
from rvce.core import limits
from rvce.core.errors import UsageError
from rvce.core.model.clusters import DIRECTIVE
from rvce.core.model.spec import JOB_KEYS, JobSpec
from rvce.core.text import printable
from rvce.desc import load
from rvce.desc.model import Description

_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs", ".py")


def described(file: Path, overrides: list[str], host: str | None = None) -> Description:
    if file.is_file():
        state_folder(file.parent)  # where the parser keeps its work for the next command
    return on_host(load.load(file, overrides=load.parse_overrides(overrides)), host)


def on_host(description: Description, host: str | None) -> Description:
    """The same description for another host, with that host's own defaults."""
    if host is None or host == description.remote.host:
        return description
    remote = load.remote_for_host(host, description.folder)
    remote = dataclasses.replace(remote, dir=description.remote.dir)
    backend = remote.backend or (description.job.backend if host != "local" else None)
    job = dataclasses.replace(description.job, backend=backend)
    return dataclasses.replace(description, remote=remote, job=job)


def to_run(
    file: Path, words: list[str] | None, overrides: list[str], host: str | None
) -> tuple[Description, Program | None]:
    """What `rvce run FILE -- WORDS` names: a description, and what replaces its steps."""
    script = _batch_script(file)
    path = file if script is None else Path(DEFAULT_FILE)
    if (words or script) and host and path == Path(DEFAULT_FILE) and not path.exists():
        load.parse_overrides(overrides)  # a malformed one is still an error
        description = on_host(load.load_text("", Path.cwd()), host)
    else:
        description = described(path, overrides, host)
    if script is None and words is None:
        return description, None
    if script is None and not any(words or ()):
        raise UsageError("no command follows --")
    return description, Program(words or (), script, file.name)


def to_allocate(file: Path | None, **asked: object) -> JobSpec:
    """The description's resources and environment without its work, changed by `[job]` keys."""
    path, spec = file or Path(DEFAULT_FILE), JobSpec()
    if file or path.exists():
        job = load.load(path, check_paths=False).job
        spec = JobSpec(env=job.env, params=job.params, setup=job.setup, poll=job.poll)
        spec = spec.with_keys_of(job, lambda key: key.alloc)
    for name, value in asked.items():
        # `gpus` is a count and a type, of which the option gives only the first.
        spec = JOB_KEYS[name]._replace(second="").put(spec, value) if value else spec
    return spec


def _batch_script(file: Path) -> str | None:
    """The file's text, if it starts with `#!` or with a scheduler's directives."""
    if file.suffix == ".desc" or not file.is_file():
        return None
    with file.open("rb") as opened:
        data = opened.read(limits.DESCRIPTION_BYTES + 1)
    if not re.match(rb"#!|(\s*#.*\n)*?\s*" + DIRECTIVE.encode(), data[:4096]):
        if file.suffix in _SCRIPT_SUFFIXES:
            raise UsageError(
                f"{printable(str(file))} is not a description, and a script must start with `#!`. "
                "Add that line, or give a command: `rvce run -- COMMAND`"
            )
        return None
    if len(data) > limits.DESCRIPTION_BYTES:
        raise UsageError(f"{printable(str(file))} is over {limits.DESCRIPTION_BYTES >> 20} MiB")
    return data.decode(errors="surrogateescape")
