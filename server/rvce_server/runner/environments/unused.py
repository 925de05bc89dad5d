"""Which environments, wheels and the like `rvce server clean` may remove.

What unfinished jobs use stays, and so does what the latest job of each description used.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from rvce_server.runner.environments.places import Places, lock_of, overlay_of
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_UPLOAD_LASTS = 86400


def unused(store: Store, leaving: Collection[str]) -> Iterator[tuple[str, Path]]:
    """Kinds and paths, as if the jobs `leaving` had gone. Remove each before taking the next."""
    places = Places(store.home)
    jobs = (job for job in store.each(store.numbers()) if job.spec.python and job.id not in leaving)
    latest = {(it.spec.workspace, it.spec.description): it for it in jobs}.values()
    for name in sorted({it.name.strip(".").split(".")[0] for it in places.envs.glob("*")}):
        lock = lock_of(places.envs / name)
        if lock.take():
            try:
                users = [*latest, *_unfinished(store)]
                if name not in {_environment_of(job) for job in users}:
                    yield "environment", places.envs / name
                yield from (("environment", it) for it in places.envs.glob(f".{name}.draft-*"))
            finally:
                lock.release()
    users = [*latest, *_unfinished(store)]
    recipes = {job.spec.python for job in users}
    named = {job.spec.python for job in store.each(store.numbers()) if job.id not in leaving}
    wheels = set()
    for folder in sorted(places.recipes.glob("*")):
        for path in folder.glob("wheels-*") if folder.name in recipes else ():
            if supply := places.supply(folder.name, path.name.partition("-")[2]):
                wheels |= {name.partition("/")[0] for name in (*supply.install, *supply.build)}
        if folder.name not in named:
            yield "recipe", folder
        elif folder.name not in recipes:
            yield from (("recipe", it) for it in sorted(folder.glob("*-*")))
    yield from (
        ("wheel", it) for it in sorted(places.wheels.glob("[!.]*")) if it.name not in wheels
    )
    for stage in places.wheels.glob(".rvce/sync/in-*"):
        if stage.stat().st_mtime < time.time() - _UPLOAD_LASTS:
            yield "wheel", stage
    kept = {places.installed_from(job.spec.workspace) for job in users}
    yield from (("project install", it) for it in places.projects.glob("*") if it not in kept)
    if not named - {""}:
        yield from (("pip", path) for path in places.pips.glob("[!.]*"))


def _unfinished(store: Store) -> list[Job]:
    return [job for job in store.each(store.active()) if job.spec.python and not job.final]


def _environment_of(job: Job) -> str:
    return os.path.basename(os.path.realpath(overlay_of(job) / "shared"))
