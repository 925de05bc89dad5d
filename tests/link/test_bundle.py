"""The code that is really shipped: how it is shrunk and divided, and that Python 3.9 runs it."""

import ast
import dis
import os
import shutil
import subprocess
import types

import pytest

from rvce.client.remote.session import Session
from rvce.core.errors import ProtocolError
from rvce.core.messages.parts import InstallPart
from rvce.core.messages.probe import Echo
from rvce.core.model.remote import RemoteSettings
from rvce.core.wire.channel import Done
from rvce.link.agent import bundle, minify, packing
from tests.support import skip

TRICKY = b'''
"""A docstring."""
import dataclasses
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    import nowhere
a = "global"
@dataclasses.dataclass
class Point:
    across: int = 1
    def moved(self, step: int = across, *, by_name: int = 0) -> "nowhere.Point":
        """Only this."""
        return Point(self.across + step + by_name)
def outer(first, through_dict):
    total: int
    total = 0
    def add(amount, first=first):
        nonlocal total
        total += amount + first
    add(1)
    try:
        {}[first]
    except KeyError as error:
        caught = error.args
    shadowing = [len for len in (1, 2)]
    return total, caught, a, len(shadowing), through_dict, (
        f"{{{first!r:>{total}}}} {'it' + str(first)}\\n")
result = outer(2, **{"through_dict": 3}), Point().moved(by_name=5).across
'''

IMPORT_ALL = """
import importlib, pathlib, sys
root = pathlib.Path(sys.argv[1])
sys.path.append(str(root))
from rvce.core import records
for path in root.rglob("*.py"):
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    for value in list(vars(importlib.import_module(name)).values()):
        if isinstance(value, type) and hasattr(value, "__dataclass_fields__"):
            if hasattr(value, "CODE") or hasattr(value, "KIND"):
                records._fields(value)
"""


@pytest.fixture
def python39():
    found = os.environ.get("RVCE_TEST_PYTHON39") or shutil.which("python3.9")
    version = found and subprocess.run([found, "-V"], capture_output=True, text=True).stdout
    if not version or not version.startswith("Python 3.9."):
        skip("needs Python 3.9: set RVCE_TEST_PYTHON39")
    return found


def files_in(archive):
    fields = archive.split(b"\0")
    return dict(zip(map(bytes.decode, fields[::2]), fields[1::2], strict=True))


def test_minified_code_does_the_same():
    small = ast.unparse(minify.minify({"tricky": TRICKY})["tricky"])
    results = []
    for source in (TRICKY, small):
        exec(source, scope := {"__name__": "builtins"})
        results.append(scope["result"])
    assert results[0] == results[1]
    assert not any(word in small for word in ("docstring", "Only this", "nowhere", "shadowing"))


def test_shortening_names_changes_no_instruction_in_the_whole_agent(monkeypatch):
    def instructions(code):
        for each in dis.get_instructions(code):
            if isinstance(each.argval, types.CodeType):
                yield from instructions(each.argval)
            elif each.opname != "MAKE_CELL":  # their order follows the names
                yield each.opname, each.argval if "GLOBAL" in each.opname else None

    def compiled():
        files = {}
        for archive in packing.pack(bundle.current().sources).values():
            files |= files_in(archive)
        codes = {
            name: compile(text, name, "exec")
            for name, text in files.items()
            if name.endswith(".py")
        }
        return {name: list(instructions(code)) for name, code in codes.items()}

    short = compiled()
    monkeypatch.setattr(minify, "_shorten_locals", lambda *_: None)
    assert compiled() == short


def test_what_only_a_part_needs_travels_with_it():
    archives = packing.pack(
        {
            "rvce_server/agent/main.py": b"import rvce.core.shared\n"
            b"def f(): import rvce_server.runner.tracing",
            "rvce_server/runner/tracing/__init__.py": b"from rvce.core import rare, shared",
            "rvce_server/runner/tracing/shim.c": b"int x;",
            "rvce/core/shared.py": b"",
            "rvce/core/rare.py": b"",
            "rvce/core/near_only.py": b"",
        }
    )
    base = {"rvce_server/agent/main.py", "rvce/core/shared.py", "parts/index"}
    assert files_in(archives[packing.BASE]).keys() == base
    assert list(files_in(archives["rvce_server.runner.tracing"])) == [
        "rvce_server/runner/tracing/shim.c",
        "rvce/core/rare.py",
        "rvce_server/runner/tracing/__init__.py",
    ]


def test_python_39_serves_and_imports_every_part(python39, inside):
    archives = bundle.current().archives()
    with Session(RemoteSettings("local", python=python39)) as session:
        session.call(Echo(), Done)  # which is in a part
        (folder,) = (inside.home / ".rvce" / "agent").iterdir()
        assert not (folder / "rvce_server/runner/tracing").exists()
        for name in archives.keys() - {packing.BASE}:
            session.call(bundle.part_message(name), Done)
    assert list(folder.glob("rvce_server/runner/tracing/*.c"))
    subprocess.run([python39, "-I", "-S", "-W", "error", "-c", IMPORT_ALL, folder], check=True)


def test_a_part_stays_inside_the_agents_folder(inside):
    with Session(RemoteSettings("local")) as session, pytest.raises(ProtocolError):
        session.call(InstallPart("rvce_server.runner.tracing", b"rvce/../../stray\0x"), Done)
    assert not list(inside.home.rglob("stray"))
