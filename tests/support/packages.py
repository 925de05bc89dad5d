"""Python packages that tests make, an index on loopback that serves them, and a bare Python."""

import contextlib
import ensurepip
import functools
import http.server
import importlib.metadata
import io
import os
import shutil
import sys
import sysconfig
import tarfile
import threading
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

from rvce.core.python.recipe import canonical

#: A build back end of a few lines, which takes none of the seconds that setuptools does.
BACKEND = """
import os, pathlib, zipfile
def _wheel(folder, files):
    metadata = pathlib.Path("META").read_text()
    name, version = (line.split()[1] for line in metadata.splitlines()[1:3])
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"], files[f"{info}/RECORD"] = metadata, ""
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    with zipfile.ZipFile(f"{folder}/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl"
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {path.name: path.read_text() for path in pathlib.Path().glob("*.py")})
def build_editable(folder, config_settings=None, metadata_directory=None):
    return _wheel(folder, {"own.pth": os.path.abspath("src")})
"""
BUILT_BY_BACKEND = '[build-system]\nrequires = ["backend"]\nbuild-backend = "backend"\n'


def metadata(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "".join(f"{line}\n" for line in (*lines, *(f"Requires-Dist: {it}" for it in requires)))


def write_wheel(folder, name, version, files=None, requires=(), tag="py3-none-any", scripts=""):
    """By default its one module has `VERSION`."""
    info = f"{name}-{version}.dist-info"
    files = dict(files or {f"{name}.py": f"VERSION = {version!r}\n"})
    files[f"{info}/METADATA"] = metadata(name, version, requires)
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{scripts}\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
    return path


class Index(contextlib.AbstractContextManager):
    """A folder for each package, which the server's own listings make an index of."""

    def __init__(self, folder):
        self.folder, self.requests = folder, []
        index = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *_):
                index.requests.append(self.path)

        handler = functools.partial(Handler, directory=folder)
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, version, **details):
        return write_wheel(self.folder / canonical(name), name, version, **details)

    def add_source(self, name, version, own_backend=""):
        """A source archive, which `BACKEND` builds unless it has its own."""
        files = {"pyproject.toml": BUILT_BY_BACKEND, "META": metadata(name, version)}
        files[f"{name}.py"] = f"VERSION = {version!r}\n"
        if own_backend:
            in_tree = BUILT_BY_BACKEND.replace('["backend"]', "[]") + 'backend-path = ["."]'
            files |= {"pyproject.toml": in_tree, "backend.py": own_backend}
        (self.folder / name).mkdir()
        with tarfile.open(self.folder / name / f"{name}-{version}.tar.gz", "w:gz") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(f"{name}-{version}/{path}")
                member.size, member.mtime = len(text), 10**9
                archive.addfile(member, io.BytesIO(text.encode()))

    def add_installed(self, *names):
        """Repack these, and all that they need, from the environment that the tests run in."""
        for found in map(importlib.metadata.distribution, names):
            if (folder := self.folder / canonical(found.name)).exists():
                continue
            folder.mkdir()
            for need in map(Requirement, found.requires or ()):
                if not need.marker or need.marker.evaluate({"extra": ""}):
                    self.add_installed(need.name)
            stem = f"{canonical(found.name).replace('-', '_')}-{found.version}"
            with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                for file in found.files:
                    if ".." not in file.parts and file.suffix != ".pyc":
                        wheel.write(file.locate(), file.as_posix())

    def add_pip(self):
        (self.folder / "pip").mkdir()
        bundled = Path(ensurepip.__file__).with_name("_bundled")
        for place in (bundled, Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled)):
            for wheel in place.glob("pip-*.whl"):
                shutil.copy(wheel, self.folder / "pip")


def only_from(url, env, home):
    """Have pip know of no index but this, whatever this machine's own settings are."""
    for name in [
        name for name in env if name.upper().startswith("PIP_") or "PROXY" in name.upper()
    ]:
        del env[name]
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": url, "PIP_CACHE_DIR": f"{home}/cache"}
    env["PIP_COMPILE"] = "0"  # it takes longer than all the rest


def bare_python(folder):
    """A copy of this Python that has no pip and no ensurepip. Returns its `bin`."""
    library = Path(sysconfig.get_path("stdlib"))
    (folder / "bin").mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), folder / "bin" / "python3")
    (own := folder / library.parent.name / library.name).mkdir(parents=True)
    for path in library.iterdir():
        if path.name not in ("ensurepip", "site-packages"):
            (own / path.name).symlink_to(path)
    return folder / "bin"
