"""How a folder is built and run, as far as its files tell.

Nothing in the folder is executed to find out. The guess must be safe to run unread, so its own
tests come before its scripts, and a script or target that may act on the world is passed over.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from rvce.client.init import python
from rvce.core.model.clusters import BY_DIRECTIVE, CLUSTERS, DIRECTIVE

_RESULTS = ("out", "output", "outputs", "results")
_SOURCES = (".c", ".cc", ".cpp", ".f", ".f90", ".py", ".sh", ".sbatch", ".slurm", ".pbs")
_ENTRY_POINTS = ("main.py", "run.py", "train.py", "__main__.py", "app.py")
_NOT_ENTRY_POINTS = r"setup\.py|conftest\.py|noxfile\.py|__init__\.py|test_.*|.*_test\.py"
_MOST_FILES = 200
_EXTENSION_MODULES = ("*.cpython-*.so", "*.abi3.so", "*.pyd")  # not a library that is shipped
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_RISKY_NAME = re.compile(
    r"(?i)release|deploy|publish|upload|push|install|clean|clobber|delete|remove|purge|wipe|reset"
    r"|migrat|bump|sync|send|submit|backup|restore|manage"
).search
_RISKY_TEXT = re.compile(
    r"\b(subprocess|os\.(system|remove|unlink)|rmtree|smtplib|boto3|paramiko|requests\.(post|put)"
    r"|twine|(git|docker) (push|tag)|(npm|cargo) publish|scp|rsync|ssh|sudo|kubectl|terraform)\b"
).search


@dataclass(frozen=True)
class Survey:
    """What a folder holds, and so what its description should say."""

    kind: str = "plain"  # a build tool, a language or a scheduler
    build: tuple[str, ...] = ()
    run: str | None = None
    products: tuple[str, ...] = ()  # gitignore patterns for what the build makes
    results: tuple[str, ...] = ()
    mpi: bool = False
    script: str | None = None  # a batch script's name
    python: dict[str, list[str]] = field(default_factory=dict)  # the keys of `[python]`
    other: str | None = None  # a command that the user may have meant instead


def survey(folder: Path) -> Survey:
    sources = {name: _text(folder / name) for name in _source_names(folder)}
    found = _cmake(folder) or _make(folder, sources) or _cargo(folder)
    if not (_has_pytests(folder) and "project" in python.section(folder, runs_pytest=False)):
        found = found or _make_below(folder)
    found = found or _one_source(sources) or Survey()
    guess = found if found.run else _python(folder, sources, found)
    found = _batch(sources, found) or _tests(folder, guess)
    found = _with_environment(folder, found)
    quoted = " ".join(re.findall(r"""["' ](?:\./)?(\w+)["'/]""", "\n".join(sources.values())))
    results = [name for name in _RESULTS if (folder / name).is_dir()]
    results = results or [name for name in _RESULTS if name in quoted.split()][:1]
    environments = [f"/{marker.parent.name}/" for marker in sorted(folder.glob("*/pyvenv.cfg"))]
    products = [name for name in (*found.products, *environments) if name != "/.venv/"]
    return replace(found, results=tuple(results or ["out"]), products=tuple(products))


def _with_environment(folder: Path, found: Survey) -> Survey:
    """With `[python]`, if it has any. A project's code is then found without PYTHONPATH."""
    keys = python.section(folder, runs_pytest=(found.run or "").endswith("-m pytest"))
    if "project" not in keys:
        return replace(found, python=keys)
    run, other = (it and it.removeprefix("PYTHONPATH=src ") for it in (found.run, found.other))
    kind = "Python" if found.kind == "plain" else found.kind
    products = (*found.products, "*.egg-info/", *_EXTENSION_MODULES)
    return replace(found, kind=kind, python=keys, run=run, other=other, products=products)


def _tests(folder: Path, guess: Survey) -> Survey:
    """The guess, with the project's tests in place of its program if it has any."""
    command = None
    if guess.kind == "CMake" and not guess.mpi:
        lists = "".join(map(_text, (folder / "CMakeLists.txt", *folder.glob("*/CMakeLists.txt"))))
        if re.search(r"(?im)^[^#\n]*\b(add_test|gtest_discover_tests)\s*\(", lists):
            command = "(cd build && ctest --output-on-failure)"
    elif guess.build and guess.run:
        return guess
    elif _has_pytests(folder):
        source = "PYTHONPATH=src " * any(folder.glob("src/*/__init__.py"))
        command = f"{source}python3 -m pytest"
        guess = replace(guess, kind="Python" if guess.kind == "plain" else guess.kind, mpi=False)
    elif _has_npm_tests(_text(folder / "package.json")):
        install = "npm ci" if (folder / "package-lock.json").is_file() else "npm install"
        command = "npm test"
        guess = replace(guess, kind="npm", build=(install,), products=("node_modules/",), mpi=False)
    return replace(guess, run=command, other=guess.run or guess.other) if command else guess


def _has_pytests(folder: Path) -> bool:
    places = ("", "test*/", "test*/*/", "*/test*/", "src/*/test*/")
    return any(any(folder.glob(f"{at}{n}.py")) for at in places for n in ("test_*", "*_test"))


def _has_npm_tests(package: str) -> bool:
    scripts = " ".join(re.findall(r'"(?:pre|post)?test"\s*:\s*"((?:\\.|[^"])*)"', package))
    risky = _RISKY_TEXT(scripts) or any(map(_RISKY_NAME, re.findall(r"\brun (\S+)", scripts)))
    return bool(re.search(r'"test"\s*:\s*"(?!echo )', package) and not risky)


def _cargo(folder: Path) -> Survey | None:
    if not (folder / "Cargo.toml").is_file():
        return None
    other = "cargo run --release" if (folder / "src/main.rs").is_file() else None
    return Survey("Cargo", ("cargo build",), "cargo test", ("/target/",), other=other)


def _source_names(folder: Path) -> list[str]:
    paths = [*sorted(folder.glob("*")), *sorted(folder.glob("src/*"))]
    paths += [path for name in ("scripts", "jobs", "slurm") for path in folder.glob(f"{name}/*")]
    wanted = (p for p in paths if p.suffix.lower() in (*_SOURCES, "", ".job") and p.is_file())
    names = (path.relative_to(folder).as_posix() for path in wanted)
    return [name for name in names if name.isprintable() and name[0] not in ".-"][:_MOST_FILES]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        data = file.read(200_000)
        return data.decode("utf-8-sig", "replace").replace("\r\n", "\n") * (b"\0" not in data)
    return ""


def _start(program: str, mpi: bool) -> str:
    return "$RVCE_LAUNCH " * mpi + program


def _cmake(folder: Path) -> Survey | None:
    top = folder / "CMakeLists.txt"
    if not top.is_file():
        return None
    lists = {path: re.sub("#.*", "", _text(path)) for path in (top, *folder.glob("*/" + top.name))}
    project = re.search(r"(?i)\bproject\s*\(\s*\"?([\w.+-]+)", lists[top])
    variables = dict(re.findall(r"(?i)\bset\s*\(\s*(\w+)\s+\"?([\w.+-]+)\"?\s*\)", lists[top]))
    variables |= dict.fromkeys(
        ("PROJECT_NAME", "CMAKE_PROJECT_NAME"), project[1] if project else ""
    )
    output = re.search(r"RUNTIME_OUTPUT_DIRECTORY\s+\"?\$\{\w+_BINARY_DIR\}/?([\w/]*)", lists[top])
    mpi = bool(re.search(r"(?i)find_package\s*\(\s*MPI\b", "".join(lists.values())))
    run = None
    for path, text in lists.items():
        if not run and (target := re.search(r"(?i)add_executable\s*\(\s*\"?([\w.+${}-]+)", text)):
            name = re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], ""), target[1])
            place = output[1] if output else path.parent.relative_to(folder).as_posix()
            program = shlex.quote(posixpath.normpath(f"build/{place}/{name}"))
            run = _start(program, mpi) if name else None
    build = ("cmake -S . -B build -DCMAKE_BUILD_TYPE=Release", "cmake --build build")
    return Survey("CMake", build, run, ("/build/", "CMakeFiles/", "CMakeCache.txt"), mpi=mpi)


def _make_below(folder: Path) -> Survey | None:
    """A Makefile one level down that compiles something, with `src` first."""
    places = {path.parent for name in _MAKEFILES for path in folder.glob(f"*/{name}")}
    for place in sorted(places, key=lambda place: (place.name != "src", place.name)):
        if re.fullmatch(r"\w[\w.+-]*", place.name) and place.name not in ("doc", "docs"):
            sources = dict.fromkeys(_source_names(place), "")
            if (found := _make(place, sources, place.name)) and found.build:
                return found
    return None


def _make(folder: Path, sources: dict[str, str], below: str = "") -> Survey | None:
    """`below` is the folder's name, if it is not the project's own."""
    names = [name for name in _MAKEFILES if (folder / name).is_file()]
    if not names:
        return None
    text = re.sub(r"(?m)^#.*", "", _text(folder / names[0]).replace("\\\n", " "))
    rules = _make_rules(text)
    phony = {*rules.pop(".PHONY", ([], ""))[0], "all", "clean", "run", "test", "check", "install"}
    made = [name for name, (_, recipe) in rules.items() if recipe and name not in phony]
    # make has a rule of its own for a program with one source.
    stems = {posixpath.splitext(name)[0] for name in sources if not name.endswith((".py", ".sh"))}
    safe = [name for name in rules if _is_safe(name, rules)]
    make, goal = "make" + f" -C {below}" * bool(below), next(iter(rules), "")
    build = make
    if goal and goal not in safe:
        goal = next((name for name in safe if name in ("all", "build") or name in made), "")
        build = f"{make} {goal}" if goal else ""
    goals = rules[goal][0] if goal in phony else [goal] * bool(goal)
    programs = [
        name
        for name in goals
        if re.fullmatch(r"[\w./+-]+", name)
        and posixpath.splitext(name)[1] in ("", ".x", ".exe", ".out")
        and name not in phony
        and (name in stems or re.search(r"-o\b", rules.get(name, ([], ""))[1]) or name not in made)
    ]
    mpi = bool(re.search(r"(?i)\bmpi(cc|cxx|c\+\+|fort|f90|fc)\b", text))
    run = _start(f"./{posixpath.join(below, programs[0])}", mpi) if programs else None
    if "run" in safe and not (mpi and run):
        run = f"{make} run"
    tests = next((f"{make} {name}" for name in ("test", "check") if name in safe), None)
    objects = ["*.o", *(["*.mod"] if any(n.lower().endswith(".f90") for n in sources) else [])]
    named = (posixpath.join(below, name) for name in dict.fromkeys([*programs, *made]))
    targets = [f"/{name}" for name in named if not name.endswith(".o")]
    # A folder whose first target is not a build, such as `help` or `test`, only uses make.
    if not run and not re.search(r"(?i)\bcc\b|\bfc\b|gcc|g\+\+|cxx|fortran|\.o\b", text):
        is_python = any(n.endswith(".py") for n in sources) or _has_pytests(folder)
        return None if is_python else Survey("make", run=tests or build or None)
    return Survey("make", (build,) if build else (), run or tests, (*objects, *targets), mpi=mpi)


def _is_safe(goal: str, rules: dict[str, tuple[list[str], str]]) -> bool:
    """Whether neither a target nor any that it needs looks as if it acted on the world."""
    reached = [goal]
    for name in reached:
        needed, recipe = rules[name]
        called = " ".join(re.findall(r"(?i)\bmake\b[)}]?([^\n;&|]*)", recipe)).split()
        reached += (n for n in (*needed, *called) if n in rules and n not in reached)
    is_action = (name for name in reached if "." not in name and "/" not in name)
    return not any(map(_RISKY_NAME, is_action)) and not any(
        _RISKY_TEXT(rules[n][1]) for n in reached
    )


def _make_rules(text: str) -> dict[str, tuple[list[str], str]]:
    """Each plain target's prerequisites and recipe, with simple variables put in."""
    variables = dict(re.findall(r"(?m)^(\w+)[ \t]*[:?]*=[ \t]*([^#\n]*)", text))
    for _ in range(4):
        text = re.sub(r"\$[({](\w+)[)}]", lambda m: variables.get(m[1], m[0]).strip(), text)[
            : 1 << 20
        ]
    rules: dict[str, tuple[list[str], str]] = {}
    pattern = r"(?m)^([^\s:=][^:=\n]*):(?![:=])([^#;\n]*)(?:#.*)?(;?.*(?:\n\t.*)*)"
    for targets, needs, recipe in re.findall(pattern, text):
        for name in targets.split():
            if name == ".PHONY" or re.fullmatch(r"\w[\w./+-]*", name):
                old = rules.get(name, ([], ""))
                rules[name] = [*old[0], *needs.split()], old[1] + recipe.strip()
    return rules


def _one_source(sources: dict[str, str]) -> Survey | None:
    names = [name for name in sources if name.lower().endswith((".c", ".f", ".f90"))]
    if len(names) != 1 or not re.search(r"(?im)\bmain\s*\(|^\s*program\s", sources[names[0]]):
        return None
    name, text, program = names[0], sources[names[0]], Path(names[0]).stem
    if "pvm3.h" in text or not re.fullmatch(r"[\w./+-]+", name):
        return None
    mpi, in_c = bool(re.search(r"(?i)\bmpi_init\b", text)), name.endswith(".c")
    compiler = f"${'MPI' * mpi}{'CC' if in_c else 'FC'}"
    build = f"{compiler} -O2 -o {program} {name}{' -lm' * in_c}"
    kind = "C" if in_c else "Fortran"
    return Survey(kind, (build,), _start(f"./{program}", mpi), (f"/{program}",), mpi=mpi)


def _batch(sources: dict[str, str], built: Survey) -> Survey | None:
    for name, text in sources.items():
        if directive := re.search(f"(?m)^{DIRECTIVE}", text):
            cluster = CLUSTERS[BY_DIRECTIVE[directive[1]]]
            shell = re.match(r"#![ \t]*(\S.*)", text)
            variable = cluster.submit_dir
            run = f"{shell[1].strip() if shell else 'bash'} {shlex.quote(name)}"
            run = f'{variable}="$PWD" {run}' if variable in text else run
            return replace(built, kind=cluster.title, run=run, script=name, mpi=False)
    return None


def _python(folder: Path, sources: dict[str, str], built: Survey) -> Survey:
    scripts = [
        name
        for name in sources
        if name.endswith(".py") and not re.fullmatch(_NOT_ENTRY_POINTS, posixpath.basename(name))
    ]
    imported = set(re.findall(r"(?m)^\s*(?:from|import)\s+(\w+)", "\n".join(sources.values())))
    scripts.sort(
        key=lambda name: (
            posixpath.basename(name) not in _ENTRY_POINTS,
            Path(name).stem in imported,
            "__main__" not in sources[name],
        )
    )
    packages = [*sorted(folder.glob("*/__main__.py")), *sorted(folder.glob("src/*/__main__.py"))]
    packages = [path.parent for path in packages if path.parent.name.isidentifier()]
    mpi, prefix = "mpi4py" in imported, ""
    if packages and packages[0].name != "src" and not set(scripts) & set(_ENTRY_POINTS):
        program = f"python3 -m {packages[0].name}"
        prefix = "PYTHONPATH=src " * (packages[0].parent != folder)
        risky = bool(
            _RISKY_NAME(packages[0].name) or _RISKY_TEXT(_text(packages[0] / "__main__.py"))
        )
    elif scripts:
        name = next((name for name in scripts if not _is_risky(name, sources[name])), scripts[0])
        name = scripts[0] if Path(name).stem in imported else name
        program, risky = f"python3 {shlex.quote(name)}", _is_risky(name, sources[name])
    else:
        return built
    return replace(
        built,
        kind="Python" if built.kind == "plain" else built.kind,
        run=None if risky else prefix + _start(program, mpi),
        mpi=mpi and not risky,
    )


def _is_risky(name: str, text: str) -> bool:
    return name.startswith("scripts/") or bool(_RISKY_NAME(name) or _RISKY_TEXT(text))
