"""How a `[job]` key is declared, and read from or written to a job's spec.

A key is one row in `spec.py`: a field whose default is `job_key(...)`. The description's reader,
`check --json`, `job alter`, `alloc` and rehearsals all work from those rows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

Spec = TypeVar("Spec")


class JobKey(NamedTuple):
    kind: str  # how its value is spelt; `desc/job.py` has a parser for each kind
    name: str = ""  # as typed, if that is not the field's name with hyphens
    second: str = ""  # a further field that it sets, so that its value is a pair
    alloc: bool = False  # `rvce alloc` takes it from the description
    site: bool = False  # it is about the real remote, so `run --local` ignores it
    field: str = ""
    group: str = ""  # the field of the spec that holds `field`, if the spec itself does not

    def get(self, spec: object) -> Any:
        holder = getattr(spec, self.group) if self.group else spec
        value = getattr(holder, self.field)
        return (value, getattr(holder, self.second)) if self.second else value

    def put(self, spec: Spec, value: Any) -> Spec:
        """A copy of `spec` that has this value."""
        whole: Any = spec
        values = dict(zip((self.field, self.second), value if self.second else [value]))
        if self.group:
            values = {self.group: dataclasses.replace(getattr(spec, self.group), **values)}
        changed: Spec = dataclasses.replace(whole, **values)
        return changed


def job_key(kind: str, default: Any = None, **traits: Any) -> Any:
    """A dataclass field that a key sets. `traits` are those of `JobKey`."""
    metadata = {JobKey: JobKey(kind, **traits)}
    if default == {}:
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def declared_in(cls: Any, group: str = "") -> Iterator[JobKey]:
    """The keys among a dataclass's fields, and among those of the dataclasses that it holds."""
    for field in dataclasses.fields(cls):
        if key := field.metadata.get(JobKey):
            name = key.name or field.name.replace("_", "-")
            yield key._replace(name=name, field=field.name, group=group)
        elif dataclasses.is_dataclass(field.default_factory):
            yield from declared_in(field.default_factory, field.name)
