"""The `${NAME}`s of a recipe. The job's value counts, whichever machine downloads.

A credential chooses nothing, so it is left for each machine's pip to take from its own shell.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from rvce.core.errors import UsageError
from rvce.core.python.recipe import Recipe
from rvce.core.secrets import is_secret

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # as pip has it
_USER = re.compile(r"(?<=://)[^\s/]*@")


def names(recipe: Recipe) -> list[str]:
    """Those that choose what is installed."""
    found = {
        name
        for line in (*recipe.options, *recipe.wanted, *recipe.constraints)
        for name in _VARIABLE.findall(_USER.sub("", line))
        if not ("://" in line and is_secret(name))
    }
    return sorted(found)


def values(recipe: Recipe, env: Mapping[str, str]) -> dict[str, str]:
    """What the job's `env` has for them, less the user and password of any URL."""
    for name in names(recipe):
        if not env.get(name):
            raise UsageError(
                f"[python]: the requirements use ${{{name}}}, which the job does not have. Set it "
                "in [env], [params] or [setup]; the shell that runs rvce does not count."
            )
    return {name: _USER.sub("", env[name]) for name in names(recipe)}


def filled(recipe: Recipe, given: Mapping[str, str]) -> Recipe:
    def fill(lines: tuple[str, ...]) -> tuple[str, ...]:
        texts = (_VARIABLE.sub(lambda it: given.get(it[1], it[0]), line) for line in lines)
        return tuple(" ".join(text.split()) for text in texts)

    recipe = replace(recipe, options=fill(recipe.options), constraints=fill(recipe.constraints))
    return replace(recipe, requirements=fill(recipe.requirements), packages=fill(recipe.packages))
