"""A job template, and the job that it makes of the session's description. No I/O but the clock.

Every word of a template is quoted, so only DRMAA's three placeholders mean anything to the shell.
"""

from __future__ import annotations

import dataclasses
import enum
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import ClassVar, Self

from rvce.client import api
from rvce.client.run.plan import in_setting_of
from rvce.core.errors import DescriptionError
from rvce.core.text import printable
from rvce.desc.model import Description
from rvce.drmaa import errors

_UNSUPPORTED = ("transferFiles", "deadlineTime", "softWallclockTimeLimit", "softRunDurationLimit")
_TIMESTAMP = re.compile(
    r"(?:(?:(?:(?P<century>\d\d)?(?P<year>\d\d)/)?(?P<month>\d\d)/)?(?P<day>\d\d) +)?"
    r"(?P<time>\d\d:\d\d(?::\d\d)?)(?: *(?P<zone>[-+]\d\d:\d\d))?"
)


class JobSubmissionState(enum.StrEnum):
    HOLD_STATE = "drmaa_hold"
    ACTIVE_STATE = "drmaa_active"


@dataclass(kw_only=True)
class JobTemplate:
    """A job to submit. Paths are at the far end. `email` is accepted, and no mail is sent."""

    HOME_DIRECTORY: ClassVar[str] = "$drmaa_hd_ph$"
    WORKING_DIRECTORY: ClassVar[str] = "$drmaa_wd_ph$"
    PARAMETRIC_INDEX: ClassVar[str] = "$drmaa_incr_ph$"

    remoteCommand: str = ""
    args: Sequence[str] = field(default_factory=list)
    jobName: str = ""
    jobEnvironment: Mapping[str, str] = field(default_factory=dict)
    workingDirectory: str = ""
    jobSubmissionState: str = JobSubmissionState.ACTIVE_STATE
    jobCategory: str = ""
    nativeSpecification: str = ""
    startTime: str = ""
    inputPath: str = ""
    outputPath: str = ""
    errorPath: str = ""
    joinFiles: bool = False
    hardWallclockTimeLimit: int | str = 0
    hardRunDurationLimit: int | str = 0
    email: Sequence[str] = field(default_factory=list)
    blockEmail: bool = False

    def __setattr__(self, name: str, value: object) -> None:
        if name in _UNSUPPORTED and value:
            raise errors.UnsupportedAttributeException(f"rvce does not support {name}")
        super().__setattr__(name, value)

    @property
    def attributeNames(self) -> list[str]:
        return [each.name for each in dataclasses.fields(self)]

    def delete(self) -> None:
        """A template holds nothing that needs freeing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()


def described(template: JobTemplate, base: Description, array: str | None = None) -> Description:
    """`base`, with the template in place of `[job]` and the steps, and nothing to fetch."""
    if not template.remoteCommand:
        raise errors.InvalidJobTemplateException("the template has no remoteCommand")
    try:
        settings = _settings(template) | {"array": array}
        own = api.describe({"job": settings}, folder=base.folder, name="template").job
    except (DescriptionError, ValueError) as error:
        raise errors.InvalidAttributeValueException(str(error)) from None
    name = printable(template.jobName or str(template.remoteCommand).rpartition("/")[2])[:200]
    job = in_setting_of(dataclasses.replace(own, name=name, run=_script(template)), base.job)
    return dataclasses.replace(base, job=job)


def _settings(template: JobTemplate) -> dict[str, object]:
    limit = template.hardWallclockTimeLimit or template.hardRunDurationLimit
    settings: dict[str, object] = {
        "hold": template.jobSubmissionState == JobSubmissionState.HOLD_STATE,
        "tags": template.jobCategory or None,
        "time": (f"{limit}s" if str(limit).isdigit() else limit) if limit else None,
        "start": _start(template.startTime).isoformat() if template.startTime else None,
    }
    words = shlex.split(template.nativeSpecification)
    while words and re.match(r"\w[\w-]*=", words[0]):
        key, _, settings[key] = words.pop(0).partition("=")
    return settings | {"extra": words or None}


def _start(text: str) -> datetime:
    """A partial timestamp, which means the soonest time that has not passed and fits it."""
    found = _TIMESTAMP.fullmatch(text.strip())
    if not found:
        raise errors.InvalidAttributeFormatException(
            f"startTime {text!r} is not like `[[[[CC]YY/]MM/]DD] hh:mm[:ss] [+UU:uu]`"
        )
    clock = datetime.fromisoformat(f"2000-01-01T{found['time']}{found['zone'] or ''}").timetz()
    now = datetime.now(clock.tzinfo)
    parts = {key: int(found[key]) for key in ("month", "day") if found[key]}
    if found["year"]:
        year = int(found["century"] or now.year // 100) * 100 + int(found["year"])
        return datetime.combine(datetime(year, parts["month"], parts["day"]), clock)
    for ahead in range(8 * 366):  # far enough for any 29 February
        moment = datetime.combine(now + timedelta(days=ahead), clock)
        if moment >= now and all(getattr(moment, key) == part for key, part in parts.items()):
            return moment
    raise ValueError(f"startTime {text!r} is not a date")


def _script(template: JobTemplate) -> str:
    environment = template.jobEnvironment.items()
    lines = [f"export {_word(f'{name}={value}')}" for name, value in environment]
    if template.workingDirectory:
        lines.append(f"cd -- {_word(template.workingDirectory)}")
    command = ["exec", *map(_word, (template.remoteCommand, *template.args))]
    redirections = {"<": template.inputPath, ">": template.outputPath}
    redirections["2>"] = "" if template.joinFiles else template.errorPath
    for sign, path in redirections.items():
        if path:
            command.append(sign + _word(re.sub(r"^[^/:]*:", "", str(path))))  # `[host]:path`
    return "\n".join([*lines, " ".join(command + ["2>&1"] * bool(template.joinFiles))])


def _word(text: object) -> str:
    meanings = {
        JobTemplate.HOME_DIRECTORY: '"$HOME"',
        JobTemplate.WORKING_DIRECTORY: '"$PWD"',
        JobTemplate.PARAMETRIC_INDEX: '"$RVCE_TASK_ID"',
    }
    parts = re.split(f"({'|'.join(map(re.escape, meanings))})", str(text))
    return "".join(meanings.get(part) or shlex.quote(part) for part in parts if part) or "''"
