"""A project with a compiled module. Its back end "compiles" by joining texts."""

from rvce_server.runner.environments import compiled, shadows
from tests.support import packages

MODULE = "src/fast.abi3.so"
COMPILER = f"""
text = pathlib.Path("src/t.tbl").read_text().strip()
def build_editable(folder, config_settings=None, metadata_directory=None):
    pathlib.Path({MODULE!r}).write_text(text)
    return _wheel(folder, {{"own.pth": os.path.abspath("src")}})
"""
TEXT = f"[send]\n.\n[python]\nproject = .\n[run]\ncat {MODULE}\n"


def write_project(box):
    system = packages.BUILT_BY_BACKEND.replace('["backend"]', "[]") + 'backend-path = ["."]'
    box.write("pyproject.toml", system)
    box.write("backend.py", packages.BACKEND + COMPILER)
    box.write("META", packages.metadata("app", "1"))
    box.write("src/t.tbl", "1")


def test_the_module_is_always_of_the_sent_sources(online):
    box = online.box
    write_project(box)
    online.until(online.submit(f"{TEXT}[job]\nhold = yes"), state="held")
    refused = online.run(f"{TEXT}[env]\nCFLAGS = -O3", code=None)
    assert "a different build under it" in refused.stderr
    box.write("src/new.tbl", "")
    assert f"would compile {MODULE} again" in online.run(TEXT, code=69).stderr
    assert (online.workspace / MODULE).read_text() == "1"

    box.write("src/t.tbl", "2")
    box.write(MODULE, "built here")
    said = online.rvce("run", "--force", code=69).stderr
    assert f"the project could not be installed: {MODULE} was sent" in said
    (box.work / MODULE).unlink()
    assert online.rvce("run", "--replace").stdout == "2"


def test_what_may_be_compiled_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"a.c": '#include "t.tbl"', "t.tbl": '#include "x/my help.md"', "my help.md": ""}
    files |= {"README.md": "", "app.py": "", "data.csv": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    sent = dict.fromkeys(files, b"old")
    named = compiled.named_by_sources(sent)
    before = compiled.sources(sent, named)
    counts = [it for it in files if compiled.sources(sent | {it: b"new"}, named) != before]
    assert counts == ["a.c", "t.tbl", "my help.md", "data.csv"]


def test_only_what_python_would_import_first_hides_a_package(tmp_path, monkeypatch):
    for name in ("env/a.py", "env/b/__init__.py", "job/src/c.py", "site/b/data", "site/c.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "job")
    (warning,) = shadows.warnings(f"src:/absent:{tmp_path}/site", tmp_path / "env", ["."])
    assert warning.startswith(f"c will be imported from {tmp_path}/site")
