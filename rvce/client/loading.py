"""Reading what a command line names: a description, or a batch script beside one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rvce.client.folder import (
    DEFAULT_FILE,
    description_file,
    from_here,
    from_project,
    state_folder,
    subfolder,
)
from rvce.client.run.plan import Program
from rvce.client.run.programs import batch_script
from rvce.core.errors import RvceError, UsageError
from rvce.core.model.spec import JOB_KEYS, OF_THE_HOST, JobSpec
from rvce.desc import load
from rvce.desc.model import Choice, Description


def described(file: Path, overrides: list[str], choice: Choice | None = None) -> Description:
    if (file := description_file(file)).is_file():
        state_folder(file.parent)  # where the parser keeps its work for the next command
    return load.load(file, overrides=load.parse_overrides(overrides), choice=choice)


def choose(
    word: Path,
    within: Path | None,
    choice: Choice,
    warn: Callable[[str], None] | None = None,
    look_up: bool = True,
) -> tuple[Path, Choice]:
    """A command's word is a file if there is such a file, and else the name of a job.

    It is a name in any case if the command has said `within` which description.
    """
    name, default = str(word), Path(DEFAULT_FILE)
    if within:
        return within, replace(choice, job="" if word == default else name)
    if word.suffix == ".desc" or word.name != name:
        return word, choice
    default = description_file(default) if look_up and not word.is_file() else default
    if not default.is_file():
        return word, choice
    state_folder(default.parent)
    names = load.job_names(default)
    is_job = name.lower() in map(str.lower, names)
    if word.is_file() and (not is_job or _can_be_run(word)):
        if is_job and warn:
            warn(
                f"this runs the file {name}, and not the job of that name. For the job, write "
                f"`rvce run -f {default} {name}`"
            )
        return word, choice
    is_misspelt = names and not (word.suffix or word.is_dir())
    return (default, replace(choice, job=name)) if is_job or is_misspelt else (word, choice)


def _can_be_run(file: Path) -> bool:
    """Whether it is a batch script or a description, and not such a thing as a compiled program."""
    try:
        return batch_script(file) is not None or bool(load.read_outline(file).sections)
    except RvceError:
        return False


def to_run(
    file: Path, words: list[str] | None, overrides: list[str], choice: Choice
) -> tuple[Description, Program | None]:
    """What `rvce run FILE -- WORDS` names: a description, and what replaces its steps."""
    script = batch_script(file)
    path = file if script is None else Path(DEFAULT_FILE)
    if (words or script) and choice.host and path == Path(DEFAULT_FILE) and not path.exists():
        load.parse_overrides(overrides)  # a malformed one is still an error
        description = replace(load.load_text("", Path.cwd(), choice=choice), warnings=())
    else:
        description = described(path, overrides, choice)
    if script is None:
        return description, None if words is None else command(words)
    return description, Program(words or (), script, from_project(str(file)), subfolder())


def command(words: list[str]) -> Program:
    if not any(words):
        raise UsageError("no command follows --")
    return Program(words, subfolder=subfolder())


def to_allocate(file: Path | None, host: str, **asked: object) -> JobSpec:
    """The description's resources and environment without its work, changed by `[job]` keys."""
    path, spec = file or Path(from_here(DEFAULT_FILE)), JobSpec()
    if file or path.exists():
        job = load.load(path, check_paths=False, choice=Choice(host=host)).job
        spec = JobSpec(env=job.env, params=job.params, setup=job.setup)
        spec = replace(spec, python=job.python, recipe=job.recipe)
        spec = replace(spec, **{name: getattr(job, name) for name in OF_THE_HOST})
        spec = spec.with_keys_of(job, lambda key: key.alloc)
    for name, value in asked.items():
        # `gpus` is a count and a type, of which the option gives only the first.
        spec = JOB_KEYS[name]._replace(second="").put(spec, value) if value else spec
    return spec
