"""The queue file of `rvce queue apply`. Values are spelt as they are in a description."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rvce.core.model.queues import Capacity, Queue, QueueConfig
from rvce.desc import values, yamlfile
from rvce.desc.mistakes import BadValue, Mistakes, Word, quote, unknown
from rvce.desc.outline import Node, Table
from rvce.desc.scope import Parsers

_SECTIONS = ("resources", "queues", "roles")
_ROLES = ("admin", "user", "viewer")
_NAME = r"\w[\w.-]{0,63}"


def load(path: Path) -> QueueConfig:
    """Raises one DescriptionError with all of the file's mistakes."""
    document, mistakes = yamlfile.read(path)
    found: dict[str, Node] = {}
    for name, node in yamlfile.table(document, mistakes, "a queue file"):
        if (key := values.fold(name.text)) not in _SECTIONS:
            mistakes.add(name, unknown("section", name.text, _SECTIONS))
        elif found.setdefault(key, node) is not node:
            mistakes.add(name, f"{quote(key)} is set twice")
    if not found and not len(mistakes):
        mistakes.add(Word(""), "this file is empty; it needs `resources`, `queues` or `roles`")
    config = QueueConfig(
        _resources(found.get("resources"), mistakes),
        _queues(found.get("queues"), mistakes) or QueueConfig().queues,
        _roles(found.get("roles"), mistakes),
    )
    mistakes.raise_any()
    return config


def _load_average(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", text) or not float(text):
        raise BadValue(f"expected a load above zero, such as `20` or `7.5`, not {quote(text)}")
    return float(text)


def _gpus(text: str) -> tuple[str | None, int]:
    kind, _, count = text.rpartition(":")
    return kind.strip() or None, values.count(count.strip(), least=0)


_RESOURCES: Parsers = {
    "cpus": values.count,
    "memory": values.size,
    "disk": values.size,
    "gpus": _gpus,
    "max-load": _load_average,
    "licenses": values.licenses,
    "labels": values.words,
}
_QUEUE: Parsers = {
    "default": values.boolean,
    "priority": values.priority,
    "max-time": values.positive_duration,
    "max-running": values.count,
    "max-running-per-project": values.count,
    "max-running-per-user": values.count,
    "max-failures": values.count,
}


def _fields(settings: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in settings.items()}


def _resources(node: Node | None, mistakes: Mistakes) -> Capacity:
    """Licences are a table of counts, or a list as in `[job]`."""
    plain, counts = [], None
    for name, value in yamlfile.table(node, mistakes, "`resources`"):
        if values.fold(name.text) == "licenses" and isinstance(value, Table) and counts is None:
            counts = {key.text: _count(key, count, mistakes) for key, count in value.pairs}
        else:
            plain.append((name, value))
    given = _fields(yamlfile.settings(Table(plain, 1, 1), _RESOURCES, mistakes, "`resources`"))
    given["gpu_type"], given["gpus"] = given.get("gpus", (None, None))
    if counts:
        given["licenses"] = counts
    return Capacity(**given)


def _count(name: Word, node: Node, mistakes: Mistakes) -> int:
    if not (isinstance(node, Word) and node.text):
        mistakes.add(name, f"give the number of licences after a space, as in `{name.text}: 4`")
        return 0
    return mistakes.parse(node, lambda text: values.count(text, least=0)) or 0


def _queues(node: Node | None, mistakes: Mistakes) -> dict[str, Queue]:
    queues: dict[str, Queue] = {}
    for name, settings in yamlfile.table(node, mistakes, "`queues`"):
        if values.fold(name.text) in _QUEUE and isinstance(settings, Word) and settings.text:
            mistakes.add(name, f"indent {quote(name.text)} under the name of its queue")
            continue
        if not re.fullmatch(_NAME, name.text):
            mistakes.add(name, "a queue's name is up to 64 letters, digits, `_`, `.` or `-`")
        queue = Queue(**_fields(yamlfile.settings(settings, _QUEUE, mistakes, quote(name.text))))
        if queue.default and (first := [key for key in queues if queues[key].default]):
            mistakes.add(name, f"only one queue can be the default, and {quote(first[0])} is")
        queues[name.text] = queue
    if queues and not any(queue.default for queue in queues.values()):
        first_name = next(iter(queues))
        queues[first_name] = replace(queues[first_name], default=True)
    return queues


def _roles(node: Node | None, mistakes: Mistakes) -> dict[str, str]:
    roles = {}
    for name, role in yamlfile.table(node, mistakes, "`roles`"):
        if not isinstance(role, Word) or (name.text in _ROLES and role.text not in _ROLES):
            mistakes.add(name, "write each account and then its role, as in `ann: admin`")
        else:
            roles[name.text] = mistakes.parse(role, values.choice("role", *_ROLES)) or ""
    return roles
