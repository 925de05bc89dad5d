"""Nodes and queues, from the long form in which PBS prints everything."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.queues import Capacity, Queue
from rvce_server.backends.cluster import units


def seconds(text: str) -> float | None:
    """Reads `[[[D:]H:]M:]S`."""
    if not re.fullmatch(r"\d+(:\d+){0,3}", text):
        return None
    fields = map(int, reversed(text.split(":")))
    return sum(field * unit for field, unit in zip(fields, (1, 60, 3600, 86400)))


def blocks(text: str) -> dict[str, dict[str, str]]:
    """The long form of qstat and pbsnodes: a title, then indented `name = value` lines.

    A line that is too long goes on after a tab, unless that is how all the lines are indented.
    """
    if re.search(r"(?m)^ +\S+ = ", text):
        text = text.replace("\n\t", "")
    found: dict[str, dict[str, str]] = {}
    attributes: dict[str, str] = {}
    for line in text.split("\n"):
        if title := re.fullmatch(r"(?:(?:Job Id|Queue|Server):\s*)?([\w.@\[\]-]+)", line):
            attributes = found[title[1]] = {}
        elif pair := re.fullmatch(r"\s+(\S+) = (.*)", line):
            attributes.setdefault(pair[1], pair[2])
    return found


def hosts(output: str) -> list[HostInfo]:
    return [_host(name, node) for name, node in blocks(output).items() if "state" in node]


def _host(name: str, node: Mapping[str, str]) -> HostInfo:
    status = dict(re.findall(r"(\w+)=([^,]*)", node.get("status", "")))
    if "np" in node:  # TORQUE, which lists jobs as `0-3,6/12.server,7/13.server`
        spans = re.findall(r"(\d+)(?:-(\d+))?", re.sub(r"/[^,]*", "", node.get("jobs", "")))
        has = Capacity(
            cpus=units.count(node["np"]),
            memory=units.size(status.get("physmem", "")),
            gpus=units.count(node.get("gpus", "")),
            labels=tuple(filter(None, node.get("properties", "").split(","))),
        )
        used = Capacity(cpus=sum(int(last or first) - int(first) + 1 for first, last in spans))
    else:
        has, used = (_capacity(node, f"resources_{kind}.") for kind in ("available", "assigned"))
    state = node["state"]
    if state == "free":
        state = "busy" if used.cpus else "idle"
    elif state in ("job-exclusive", "job-busy"):
        state = "full"
    reason = node.get("note") or node.get("comment", "")
    return HostInfo(name, state, has, used, units.decimal(status.get("loadave", "")), reason)


def _capacity(node: Mapping[str, str], prefix: str) -> Capacity:
    values = {key.removeprefix(prefix): v for key, v in node.items() if key.startswith(prefix)}
    return Capacity(
        cpus=units.count(values.get("ncpus", "")),
        memory=units.size(values.get("mem", "")),
        gpus=units.count(values.get("ngpus", "")),
        labels=tuple(key for key, value in values.items() if value == "True"),
    )


def queues(output: str, server: str) -> list[QueueInfo]:
    defaults = [each.get("default_queue") for each in blocks(server).values()]
    found = []
    for name, queue in blocks(output).items():
        pairs = re.findall(r"(\w+):(\d+)", queue.get("state_count", ""))
        counts = Counter({state: int(count) for state, count in pairs})
        settings = Queue(
            default=name in defaults,
            max_time=seconds(queue.get("resources_max.walltime", "")),
            max_running=units.count(queue.get("max_running", "")),
            enabled=queue.get("enabled", "").lower() in ("true", "yes"),
            started=queue.get("started", "").lower() in ("true", "yes"),
        )
        waiting = counts["Queued"] + counts["Held"] + counts["Waiting"]
        found.append(QueueInfo(name, settings, counts["Running"], waiting))
    return found
