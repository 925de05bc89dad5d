"""Reading what a command line names: a description, or a batch script beside one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE, state_folder
from rvce.client.run.plan import Program
from rvce.client.run.programs import batch_script
from rvce.core.errors import UsageError
from rvce.core.model.spec import JOB_KEYS, OF_THE_HOST, JobSpec
from rvce.desc import load
from rvce.desc.load import on_host
from rvce.desc.model import Description


def described(file: Path, overrides: list[str], host: str | None = None) -> Description:
    if file.is_file():
        state_folder(file.parent)  # where the parser keeps its work for the next command
    return on_host(load.load(file, overrides=load.parse_overrides(overrides)), host)


def to_run(
    file: Path, words: list[str] | None, overrides: list[str], host: str | None
) -> tuple[Description, Program | None]:
    """What `rvce run FILE -- WORDS` names: a description, and what replaces its steps."""
    script = batch_script(file)
    path = file if script is None else Path(DEFAULT_FILE)
    if (words or script) and host and path == Path(DEFAULT_FILE) and not path.exists():
        load.parse_overrides(overrides)  # a malformed one is still an error
        description = on_host(replace(load.load_text("", Path.cwd()), warnings=()), host)
    else:
        description = described(path, overrides, host)
    if script is None and words is None:
        return description, None
    if script is None and not any(words or ()):
        raise UsageError("no command follows --")
    return description, Program(words or (), script, str(file) if script else "")


def to_allocate(file: Path | None, **asked: object) -> JobSpec:
    """The description's resources and environment without its work, changed by `[job]` keys."""
    path, spec = file or Path(DEFAULT_FILE), JobSpec()
    if file or path.exists():
        job = load.load(path, check_paths=False).job
        spec = JobSpec(env=job.env, params=job.params, setup=job.setup)
        spec = replace(spec, **{name: getattr(job, name) for name in OF_THE_HOST})
        spec = spec.with_keys_of(job, lambda key: key.alloc)
    for name, value in asked.items():
        # `gpus` is a count and a type, of which the option gives only the first.
        spec = JOB_KEYS[name]._replace(second="").put(spec, value) if value else spec
    return spec
