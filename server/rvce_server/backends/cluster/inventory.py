"""Nodes and queues, from what the schedulers print of them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from rvce.core.model.queues import Capacity, HostInfo, Queue, QueueInfo
from rvce_server.backends.cluster import units

_COLUMNS = "NodeList StateLong CPUsState Memory AllocMem CPUsLoad Features Gres GresUsed Reason"
SINFO_FIELDS = ",".join(f"{name}:|" for name in _COLUMNS.split())

_SLURM_STATES = {"mixed": "busy", "allocated": "full"}


def slurm_hosts(output: str) -> list[HostInfo]:
    rows = [line.split("|", 9) for line in output.splitlines()]
    # A node is listed once for each of its partitions.
    return list({row[0]: _slurm_host(row) for row in rows if len(row) == 10}.values())


def _slurm_host(row: list[str]) -> HostInfo:
    cells = ("" if cell.rstrip("|") in ("(null)", "none") else cell.rstrip("|") for cell in row)
    name, state, cpus, memory, memory_used, load, features, gres, gres_used, reason = cells
    has = Capacity(
        cpus=units.count(cpus.rpartition("/")[2]),
        memory=units.size(memory, 1 << 20),
        gpus=_gpus(gres),
        labels=tuple(filter(None, features.split(","))),
    )
    used = Capacity(
        cpus=units.count(cpus.partition("/")[0]),
        memory=units.size(memory_used, 1 << 20),
        gpus=_gpus(gres_used),
    )
    if state.endswith("*"):
        state, reason = "down", reason or "not responding"
    return HostInfo(name, _SLURM_STATES.get(state, state), has, used, _load(load), reason)


def _gpus(gres: str) -> int | None:
    counts = re.findall(r"\bgpu(?::\(null\)|:[^:,(]+)?:(\d+)", gres)
    return sum(map(int, counts)) if counts else None


def _load(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def slurm_queues(partitions: str, jobs: str) -> list[QueueInfo]:
    counts = Counter(
        (name, state)
        for names, _, state in (line.partition("|") for line in jobs.splitlines())
        for name in names.split(",")
    )
    found = []
    for marked, state, limit in re.findall(r"(?m)^(\S+)\|(\w+)\|(\S+)$", partitions):
        name = marked.rstrip("*")
        settings = Queue(
            default=name != marked,
            max_time=units.slurm_time(limit),
            enabled=state in ("up", "down"),
            started=state in ("up", "drain"),
        )
        found.append(QueueInfo(name, settings, counts[name, "R"], counts[name, "PD"]))
    return found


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


def pbs_hosts(output: str) -> list[HostInfo]:
    return [_pbs_host(name, node) for name, node in blocks(output).items() if "state" in node]


def _pbs_host(name: str, node: Mapping[str, str]) -> HostInfo:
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
    return HostInfo(name, state, has, used, _load(status.get("loadave", "")), reason)


def _capacity(node: Mapping[str, str], prefix: str) -> Capacity:
    values = {key.removeprefix(prefix): v for key, v in node.items() if key.startswith(prefix)}
    return Capacity(
        cpus=units.count(values.get("ncpus", "")),
        memory=units.size(values.get("mem", "")),
        gpus=units.count(values.get("ngpus", "")),
        labels=tuple(key for key, value in values.items() if value == "True"),
    )


def pbs_queues(queues: str, server: str) -> list[QueueInfo]:
    defaults = [each.get("default_queue") for each in blocks(server).values()]
    found = []
    for name, queue in blocks(queues).items():
        pairs = re.findall(r"(\w+):(\d+)", queue.get("state_count", ""))
        counts = Counter({state: int(count) for state, count in pairs})
        settings = Queue(
            default=name in defaults,
            max_time=units.pbs_time(queue.get("resources_max.walltime", "")),
            max_running=units.count(queue.get("max_running", "")),
            enabled=queue.get("enabled", "").lower() in ("true", "yes"),
            started=queue.get("started", "").lower() in ("true", "yes"),
        )
        waiting = counts["Queued"] + counts["Held"] + counts["Waiting"]
        found.append(QueueInfo(name, settings, counts["Running"], waiting))
    return found
