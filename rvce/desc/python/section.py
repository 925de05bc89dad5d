"""The keys of `[python]`, read into a recipe."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import DescriptionError
from rvce.core.model.spec import JobSpec
from rvce.core.python.recipe import HASH, Recipe, digest
from rvce.core.secrets import MASK, mask_text
from rvce.core.storage import records
from rvce.desc import values
from rvce.desc.mistakes import BadValue, quote
from rvce.desc.outline import Entry
from rvce.desc.python import projects
from rvce.desc.python.requirements import Requirements
from rvce.desc.scope import Parsers, Scope, Settings

_TOKEN = re.compile(r"(?<=https://)[^\s/:@$]+(?=:?@)")  # in the place of a URL's user


def _packages(text: str) -> tuple[str, ...]:
    """A comma within `a[x,y]` or `a>=1,<2` parts nothing."""
    items = re.findall(r'(?:"[^"]*+"|\[[^\]]*+\]|,(?=\s*[<>=!~])|[^,])++', text)
    return tuple(values.unquote(item.strip()) for item in items if item.strip())


def _interpreter(text: str) -> str:
    if re.fullmatch(r"\d[\d.]*", text):
        name = "python" + ".".join(text.split(".")[:2])
        raise BadValue(f"this names a program, and not a version; did you mean {quote(name)}?")
    return text


PARSERS: Parsers = {
    "requirements": values.items,
    "project": str,
    "extras": values.words,
    "groups": values.words,
    "packages": _packages,
    "python": _interpreter,
}


def settings(entries: list[Entry], scope: Scope) -> Settings:
    for entry in filter(_is_requirement, entries):
        scope.mistakes.add(
            entry.head, "packages go in one line, as in `packages = numpy==2.1, rich`"
        )
    entries = [entry for entry in entries if not _is_requirement(entry)]
    return scope.settings(entries, PARSERS, "[python]", raw=("packages", "requirements"))


def _is_requirement(entry: Entry) -> bool:
    """`six==1.16` reads as a key and a value."""
    is_pin = entry.value and entry.value.text.startswith("=")
    return bool(is_pin or entry.head.text.endswith(tuple("<>~!")))


def read_python(
    entries: list[Entry], scope: Scope, spec: JobSpec, folder: Path, check_paths: bool
) -> JobSpec:
    """`spec` with its recipe. Unless `check_paths`, a missing file is left for pip to report."""
    found = settings(entries, scope)
    for key in ("packages", "requirements"):
        scope.fill_each(found, key)
    keys = {key: (it,) if isinstance(it, str) else it for key, it in found.values.items()}
    project = found.values.get("project")
    if "extras" in keys and not project:
        scope.mistakes.add(found.places["extras"], "these are a project's; add `project = .`")
    needs, mistakes_before = Requirements(folder), len(scope.mistakes)
    for key in ("requirements", "project", "groups", "packages"):
        for item in keys.get(key, ()):
            at = found.places[key]
            needs.may_read = lambda path, at=at: scope.may_read(path, at)  # type: ignore[misc]
            try:
                _add(needs, key, item, project or ".", keys.get("extras", ()))
            except (BadValue, DescriptionError) as error:
                if check_paths or key == "packages":
                    scope.mistakes.add(at, str(error))
                needs.requirements.append(f"-r {item}")
    if place := found.places.get("project") or next(iter(found.places.values()), None):
        top = (project or ".").partition("[")[0] if project or "groups" in keys else None
        try:
            needs.add_sources(top if top and needs.may_read(folder / top) else None)
        except (BadValue, DescriptionError) as error:
            if check_paths and len(scope.mistakes) == mistakes_before:
                scope.mistakes.add(place, str(error))
        for warning in needs.warnings:
            scope.mistakes.warn(place, warning)
    recipe = needs.recipe(found.values.get("python", ""))
    files = (*needs.files(), *["pyproject.toml"] * ("groups" in keys))
    text = records.dumps(replace(recipe, keys=keys, files=files)).decode()
    return replace(spec, python=digest(recipe), recipe=text)


def _add(needs: Requirements, key: str, item: str, project: str, extras: tuple[str, ...]) -> None:
    if key == "requirements":
        needs.add_file(needs.folder / item)
    elif key == "project":
        if not needs.add_local(item, extras):
            raise BadValue(f"there is no folder {quote(item)}")
    elif key == "groups":
        if needs.may_read(place := needs.folder / project.partition("[")[0]):
            for line in projects.group(place, item):
                needs.add(line, needs.packages)
    else:
        needs.add(item, needs.packages)


def recipe_of(spec: JobSpec) -> Recipe | None:
    """A spec that came from the far end has none."""
    return records.loads(Recipe, spec.recipe.encode()) if spec.recipe else None


def to_json(spec: JobSpec) -> dict[str, object] | None:
    """The keys as they were typed, and then what their files list."""
    if not (recipe := recipe_of(spec)):
        return {"digest": spec.python} if spec.python else None
    keys = {key: [mask_text(it) for it in recipe.keys.get(key, ())] for key in PARSERS}
    single = {key: "".join(keys[key]) or None for key in ("project", "python")}
    return {**keys, **single, "installs": "\n".join(listed(recipe)), "digest": spec.python}


def listed(recipe: Recipe) -> list[str]:
    """All that is to be installed, as the lines of one requirements file, less their hashes."""
    lines = [
        *recipe.options,
        *recipe.wanted,
        *(f"{it}  # a constraint" for it in recipe.constraints),
    ]
    for project in recipe.projects:
        extras = f"[{','.join(project.extras)}]" * bool(project.extras)
        lines.append(f"-e {'./' * (project.path != '.')}{project.path}{extras}")
    return [_TOKEN.sub(MASK, mask_text(HASH.sub("", line))) for line in lines]
