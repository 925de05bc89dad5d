"""What runs in place of a description's steps: a batch script, or a past job's command."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from rvce.client.records.plan import RunPlan
from rvce.client.run.plan import Program
from rvce.core import limits
from rvce.core.errors import UsageError
from rvce.core.model import directives
from rvce.core.model.clusters import DIRECTIVE
from rvce.core.text import printable
from rvce.desc import decode

_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs", ".py")


def batch_script(file: Path) -> str | None:
    """The file's text, if it starts with `#!` or with a scheduler's directives."""
    if file.suffix == ".desc" or not file.is_file():
        return None
    with file.open("rb") as opened:
        data = opened.read(limits.DESCRIPTION_BYTES + 1)
    # No shell reads UTF-16. Any other script keeps its bytes, which need not all be text.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = (
        decode.read_text(file, limits.DESCRIPTION_BYTES)
        if is_wide
        else data.decode(errors="surrogateescape")
    )
    if not re.match(r"#!|(\s*#.*\n)*?\s*" + DIRECTIVE, directives.normal(text[:4096])):
        if file.suffix in _SCRIPT_SUFFIXES:
            raise UsageError(
                f"{printable(str(file))} is not a description, and a script must start with `#!`. "
                "Add that line, or give a command: `rvce run -- COMMAND`"
            )
        return None
    if len(data) > limits.DESCRIPTION_BYTES:
        raise UsageError(f"{printable(str(file))} is over {limits.DESCRIPTION_BYTES >> 20} MiB")
    return text


def program_of(folder: Path, old: RunPlan) -> Program | None:
    """What ran in place of a past job's steps. A script is read again, if it is still there."""
    if old.spec.script is None:
        return Program([old.command], subfolder=old.spec.subfolder) if old.command else None
    current = batch_script(folder / old.script_file) if old.script_file else None
    name = old.script_file or old.spec.name
    return Program(old.spec.script_args, current or old.spec.script, name, old.spec.subfolder)
