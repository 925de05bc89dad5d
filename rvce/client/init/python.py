"""The `[python]` section that fits a folder: its project, its requirements, and its tests' own."""

from __future__ import annotations

import configparser
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from rvce.core.errors import DescriptionError
from rvce.core.python.recipe import canonical, name_in
from rvce.desc import decode
from rvce.desc.mistakes import BadValue
from rvce.desc.python import projects
from rvce.desc.python.projects import Toml, table
from rvce.desc.python.requirements import Requirements

Keys = dict[str, list[str]]

_TEST_NAMES, _DEV_NAMES = ("test", "tests", "testing"), ("dev", "develop", "development")
_FILES: tuple[str, ...] = (
    "requirements-{}",
    "requirements_{}",
    "{}-requirements",
    "{}_requirements",
)
_FILES += ("requirements/{}", "{}/requirements")
# A project's settings for pytest, and the plug-in without which it would refuse them.
_PLUGINS = {"--cov": "pytest-cov", "--numprocesses": "pytest-xdist", "--timeout": "pytest-timeout"}
_PLUGINS |= {"--benchmark": "pytest-benchmark", "asyncio_mode": "pytest-asyncio"}
_PYTEST_SECTIONS = (("setup.cfg", "tool:pytest"), ("tox.ini", "pytest"))
_LARGEST = 4 << 20


def section(folder: Path, runs_pytest: bool) -> Keys:
    """Empty if the folder says nothing of its packages."""
    toml: Toml = {}
    with contextlib.suppress(BadValue, DescriptionError):
        toml = projects.pyproject(folder)
    is_project = bool(table(toml, "project") or table(toml, "tool", "poetry"))
    is_project |= bool(re.search(r"setuptools|distutils|skbuild", _text(folder / "setup.py")))
    is_project |= _has_setup_cfg(folder)
    keys: Keys = {"project": ["."]} if is_project else {}
    if (folder / "requirements.txt").is_file():
        keys["requirements"] = ["requirements.txt"]
    if not runs_pytest or not (keys or toml):
        return keys
    choices = [
        *_named(folder, toml, _TEST_NAMES, is_project),
        *_of_runners(folder, toml),
        *_named(folder, toml, _DEV_NAMES, is_project),
    ]
    chosen, lines = next((it for it in choices if it[1]), ({}, []))
    for key, values in chosen.items():
        keys[key] = [*keys.get(key, ()), *values]
    has = set(map(name_in, [*lines, *_lines_of(folder, "requirements.txt")]))
    settings = repr(table(toml, "tool", "pytest")) + _text(folder / "pytest.ini")
    settings += "".join(_setting(folder / n, s, "addopts") for n, s in _PYTEST_SECTIONS)
    wanted = ["pytest", *(name for word, name in _PLUGINS.items() if word in settings)]
    if more := [name for name in wanted if name not in has]:
        keys["packages"] = [*keys.get("packages", ()), *more]
    return keys


def _named(
    folder: Path, toml: Toml, names: tuple[str, ...], is_project: bool
) -> Iterator[tuple[Keys, list[str]]]:
    """The extras, groups and files that have one of these names, each with what it lists."""
    extras = _extras(folder, toml) if is_project else {}
    for name in names:
        yield {"extras": [name]}, extras.get(name, [])
        with contextlib.suppress(BadValue, DescriptionError):
            yield {"groups": [name]}, projects.group(folder, name)
        for file in (f"{it.format(name)}.{suffix}" for it in _FILES for suffix in ("txt", "in")):
            yield {"requirements": [file]}, _lines_of(folder, file)


def _of_runners(folder: Path, toml: Toml) -> Iterator[tuple[Keys, list[str]]]:
    """What tox or Hatch would install for the tests."""
    hatch = table(toml, "tool", "hatch", "envs")
    listed = [_setting(folder / "tox.ini", "testenv", "deps").splitlines()]
    listed.append(table(toml, "tool", "tox", "env_run_base").get("deps", []))
    for env in (table(hatch, name) for name in (*_TEST_NAMES, "hatch-test", "default")):
        listed.append([*env.get("dependencies", ()), *env.get("extra-dependencies", ())])
    for lines in listed:
        # A line such as `py39: mock` or `{[base]deps}` is for tox to interpret.
        plain = [re.sub(r"\s#.*", "", it).strip() for it in lines if isinstance(it, str)]
        plain = [it.replace('"', "'") for it in plain if name_in(it) and not set(it) & set(":{#")]
        yield {"packages": plain}, plain if any("pytest" in it for it in plain) else []


def _extras(folder: Path, toml: Toml) -> dict[str, list[str]]:
    """Each extra's requirements. Those in setup.py are found by their look."""
    found: Toml = {}
    code = _text(folder / "setup.py")
    for name in (*_TEST_NAMES, *_DEV_NAMES):
        pattern = rf"""(?s)extras\w*\s*=.*?(?:["']{name}["']\s*:|\b{name}=)\s*(\[.*?\]|\w)"""
        if listed := re.search(pattern, code, re.IGNORECASE):
            found[name] = re.findall(r"""["']([^"']+)""", listed[1]) or [name]
        if stated := _setting(folder / "setup.cfg", "options.extras_require", name):
            found[name] = stated.split()
    found |= table(toml, "tool", "poetry", "extras")
    found |= table(toml, "tool", "setuptools", "dynamic", "optional-dependencies")
    found |= table(toml, "project", "optional-dependencies")
    return {canonical(name): list(map(str, lines)) for name, lines in found.items()}


def _lines_of(folder: Path, name: str) -> list[str]:
    needs = Requirements(folder)
    with contextlib.suppress(BadValue, DescriptionError):
        needs.add_file(folder / name)
    return needs.requirements


def _has_setup_cfg(folder: Path) -> bool:
    is_built = (folder / "pyproject.toml").is_file()
    return is_built and bool(_setting(folder / "setup.cfg", "metadata", "name"))


def _setting(path: Path, section: str, key: str) -> str:
    parser = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error):
        parser.read_string(_text(path))
    return parser.get(section, key, fallback="")


def _text(path: Path) -> str:
    with contextlib.suppress(DescriptionError):
        return decode.read_text(path, _LARGEST)
    return ""
