"""Putting the agent in a test's home beforehand, which saves most of a first command's time.

Every `Rig` starts from a bare home, and `tests/link` tests how the agent gets there.
"""

import compileall
import contextlib
import functools
import os
import py_compile
import shutil
import tempfile
from pathlib import Path

from rvce.core.messages.parts import PARTS
from rvce.link.agent import bundle
from tests.support.box import Box


def install(home, with_parts=False):
    """Without `with_parts`, each part still comes on first use, and finds only its byte code."""
    shutil.rmtree(home / ".rvce/agent", ignore_errors=True)
    template = _template(with_parts).name
    shutil.copytree(template, home / ".rvce", copy_function=os.link, dirs_exist_ok=True)


@functools.cache
def _template(with_parts):
    template = tempfile.TemporaryDirectory()
    with contextlib.closing(Box()) as box:
        box.describe("[remote]\nbackend = builtin\n[mkdir]\nout")
        box.rvce("sync")
        (agent,) = box.home.glob(".rvce/agent/[!.]*")
        added = [path for part in PARTS for path in _add(agent, part)]
        # By hash, since a part that comes later has another time.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(agent, quiet=1, invalidation_mode=mode)
        for path in () if with_parts else added:
            path.unlink()
        shutil.copytree(agent.parent, Path(template.name, "agent"))
    return template


def _add(agent, part):
    for piece in bundle.part_messages(part):
        fields = piece.blob.split(b"\0")
        for name, content in zip(fields[::2], fields[1::2], strict=True):
            if not (path := agent / name.decode()).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                yield path
