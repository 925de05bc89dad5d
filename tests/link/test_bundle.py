"""The code that is really shipped: how it is shrunk and divided, and that Python 3.9 runs it."""

import ast
import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.client.remote.session import Session
from rvce.core.errors import ProtocolError
from rvce.core.messages.parts import BASE, PARTS, InstallPart, parts_with
from rvce.core.messages.probe import Echo
from rvce.core.model.remote import RemoteSettings
from rvce.core.wire import frames
from rvce.core.wire.channel import Done
from rvce.link.agent import bundle
from rvce.link.agent.abbreviate import abbreviate
from rvce.link.agent.minify import minify, unparse
from rvce.link.agent.unpacker import expand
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
from rvce.core.storage import records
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


def unpack(folder, *parts):
    for part in parts:
        for path, content in files_in(bundle.current().archives()[part]).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)


def test_minified_code_does_the_same():
    small = minify(TRICKY)
    results = []
    for source in (TRICKY, small):
        exec(source, scope := {"__name__": "builtins"})
        results.append(scope["result"])
    assert results[0] == results[1]
    assert not any(word in small for word in ("docstring", "Only this", "nowhere"))
    assert "shadowing" in small


def test_squeezing_changes_no_module():
    for path, source in bundle.current().sources.items():
        if path.endswith(".py"):
            text = unparse(ast.parse(source))
            assert ast.dump(ast.parse(text)) == ast.dump(ast.parse(source)), path


def test_abbreviating_is_undone_for_every_archive():
    for archive in bundle.current().archives().values():
        assert expand(abbreviate(archive)) == archive


@given(st.lists(st.sampled_from([*"AB_abs:. \n\t\0é", "None", "self.", "ing"])).map("".join))
def test_abbreviating_is_undone_for_any_mix_of_cases_and_indents(text):
    assert expand(abbreviate(text.encode())) == text.encode()


def imported_at_once(node):
    """The modules that are imported outside any function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            yield from (f"{child.module}.{alias.name}" for alias in child.names)
        elif not isinstance(child, ast.FunctionDef):
            yield from imported_at_once(child)


def test_a_part_is_its_folders_and_the_base_is_the_rest():
    base = ["rvce/core/near_only.py", "rvce_server/runner/tracing_not.py"]
    tracing = ["rvce_server/runner/tracing/__init__.py", "rvce_server/runner/tracing/shim.c"]
    archives = bundle.pack(dict.fromkeys(base + tracing, b""))
    assert list(files_in(archives[BASE])) == base
    assert list(files_in(archives["tracing"])) == tracing


def test_all_that_a_part_lists_exists():
    for name in sum(PARTS.values(), ()):
        path = name.replace(".", "/")
        assert {f"{path}/__init__.py", f"{path}.py"} & bundle.current().sources.keys()


def test_the_base_imports_no_part_at_module_level():
    assert not [
        (path, module)
        for path, source in files_in(bundle.current().archives()[BASE]).items()
        if path.endswith(".py")
        for module in imported_at_once(ast.parse(source))
        if parts_with(module)
    ]


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_with_only_the_base_beside_it(python39, tmp_path, part):
    unpack(tmp_path, BASE, part)
    subprocess.run([python39, "-I", "-S", "-W", "error", "-c", IMPORT_ALL, tmp_path], check=True)


def test_the_minified_base_on_python_39_has_the_same_deflate_seed(python39, tmp_path):
    unpack(tmp_path, BASE)
    code = "import os; from rvce.core.wire import frames; os.write(1, frames.SEED)"
    assert subprocess.check_output([python39, "-ESc", code], cwd=tmp_path) == frames.SEED


@pytest.mark.parametrize("lost", ["rvce_server/jobs/manage/query.py", "parts/commands"])
def test_a_part_that_is_purged_or_half_installed_is_sent_again(site, lost):
    (path,) = site.far_home.glob(f".rvce/agent/*/{lost}")
    path.unlink()
    site.rvce()
    assert path.exists()


def test_python_39_serves_and_imports_every_part(python39, inside):
    with Session(RemoteSettings("local", python=python39)) as session:
        session.call(Echo(), Done)  # which is in a part
        (folder,) = (inside.home / ".rvce" / "agent").iterdir()
        assert not (folder / "rvce_server/runner/tracing").exists()
        for name in PARTS:
            for piece in bundle.part_messages(name):
                session.call(piece, Done)
    assert list(folder.glob("rvce_server/runner/tracing/*.c"))
    subprocess.run([python39, "-I", "-S", "-W", "error", "-c", IMPORT_ALL, folder], check=True)


def test_a_part_stays_inside_the_agents_folder(inside):
    with Session(RemoteSettings("local")) as session, pytest.raises(ProtocolError):
        session.call(InstallPart("tracing", b"rvce/../../stray\0x"), Done)
    assert not list(inside.home.rglob("stray"))
