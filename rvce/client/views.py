"""The public JSON documents, each built field by field so that no rename can change a key.

An exported class has its own `to_json`, and a description's document is in `desc/document.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rvce.client.outcome import Outcome, combined
from rvce.core.model.documents import iso_time

if TYPE_CHECKING:
    from rvce.client.browse.listing import Listed
    from rvce.client.browse.metrics import Curve
    from rvce.client.history.compare import Row
    from rvce.client.history.diff import Difference
    from rvce.client.history.submissions import Submission
    from rvce.client.remote.probe import Facts
    from rvce.client.run.dry_run import DryRun
    from rvce.core.messages.control import Effect, HistoryEntry
    from rvce.core.messages.probe import Nodes
    from rvce.core.messages.queues import Cleaned, ServerStatus
    from rvce.core.messages.reports import AuditCheck, Period, Report
    from rvce.core.model.audit import AuditEntry
    from rvce.core.model.inventory import HostInfo, QueueInfo

Document = dict[str, object]


def outcomes(each: Sequence[Outcome]) -> Document:
    jobs = [outcome.job.to_json() for outcome in each if outcome.job]
    return combined(each).to_json() | ({"jobs": jobs} if len(jobs) > 1 else {})


def dry_run(it: DryRun) -> Document:
    return {
        "send": it.send,
        "remove": it.remove,
        "scripts": it.scripts,
        "fetch": it.fetch,
        "submission": it.submission,
        "chain": [{"name": name, "after": list(spec.waits)} for name, spec in it.chain.items()],
        "link_bytes": it.link_bytes,
        "seconds": it.seconds,
    }


def effect(it: Effect) -> Document:
    return {"id": it.id, "text": it.text, "changed": it.changed, "error": it.error}


def history_entry(it: HistoryEntry) -> Document:
    what: Document = {"at": iso_time(it.at), "id": it.id, "action": it.action}
    return what | {"actor": it.actor, "detail": it.detail, "reason": it.reason}


def queue(it: QueueInfo) -> Document:
    return {
        "name": it.name,
        "default": it.settings.default,
        "priority": it.settings.priority,
        "max_time": it.settings.max_time,
        "max_running": it.settings.max_running,
        "max_running_per_project": it.settings.max_running_per_project,
        "max_running_per_user": it.settings.max_running_per_user,
        "max_failures": it.settings.max_failures,
        "enabled": it.settings.enabled,
        "started": it.settings.started,
        "running": it.running,
        "waiting": it.waiting,
    }


def host(it: HostInfo) -> Document:
    return {
        "name": it.name,
        "state": it.state,
        "reason": it.reason or None,
        "load": it.load,
        "cpus": it.has.cpus,
        "memory": it.has.memory,
        "disk": it.has.disk,
        "gpus": it.has.gpus,
        "gpu_type": it.has.gpu_type,
        "max_load": it.has.max_load,
        "licenses": it.has.licenses,
        "labels": list(it.has.labels),
        "cpus_used": it.used.cpus,
        "memory_used": it.used.memory,
        "disk_used": it.used.disk,
        "gpus_used": it.used.gpus,
        "licenses_used": it.used.licenses,
    }


def server(it: ServerStatus) -> Document:
    return {
        "host": it.host,
        "home": it.home,
        "state": it.state,
        "pid": it.pid,
        "launcher_pid": it.launcher_pid,
        "shared_by": it.shared_by,
        "role": it.role,
        "running": it.running,
        "waiting": it.waiting,
    }


def cleaned(it: Cleaned, dry_run: bool) -> Document:
    def end(near: bool) -> Document:
        return {"end": "near" if near else "far"}

    removed = [{"kind": x.kind, "name": x.name, "size": x.size} | end(x.near) for x in it.items]
    return {
        "dry_run": dry_run,
        "bytes": sum(item.size for item in it.items),
        "removed": removed,
        "spared": [{"id": job.name, "unfetched": job.size} for job in it.spared],
        "stores": [
            {"path": x.path, "size": x.size, "budget": x.budget} | end(x.near) for x in it.stores
        ],
    }


def submission(it: Submission) -> Document:
    return {"version": it.version, "git": it.git and it.git.to_json(), "params": it.params}


def difference(it: Difference) -> Document:
    return {
        "old": submission(it.old),
        "new": submission(it.new),
        "params": {name: list(pair) for name, pair in it.params.items()},
        "settings": {name: list(pair) for name, pair in it.settings.items()},
        "files": [{"path": x.path, "change": x.change, "patch": x.patch} for x in it.files],
    }


def compared(it: Row) -> Document:
    what: Document = {"id": it.id, "name": it.name, "version": it.version, "params": it.params}
    result: Document = {"state": it.state and it.state.value, "seconds": it.seconds}
    return what | {"resources": it.resources} | result | {"metrics": it.metrics}


def listed(it: Listed) -> Document:
    entry = it.entry
    return {
        "path": it.path,
        "type": entry.type,
        "size": entry.size,
        "files": entry.files if entry.type == "folder" else None,
        "at_least": entry.at_least,
        "here": it.here and it.here.value,
        "target": entry.target or None,
    }


def file_part(path: str, offset: int, data: bytes) -> Document:
    text = data.decode(errors="replace")
    return {"path": path, "offset": offset, "size": len(data), "text": text}


def curve(it: Curve) -> Document:
    points = [{"seconds": seconds, "value": value} for seconds, value in it.points]
    what: Document = {"job": it.job, "metric": it.metric, "attempt": it.attempt}
    return what | {"matches": it.matches, "sampled": it.sampled, "points": points}


def report(it: Report) -> Document:
    return {"by": it.by, "periods": list(map(_period, it.periods)), "total": _period(it.total)}


def _period(it: Period) -> Document:
    return {
        "start": it.start,
        "jobs": it.jobs,
        "succeeded": it.succeeded,
        "failed": it.failed,
        "cancelled": it.cancelled,
        "attempts": it.attempts,
        "mean_wait": it.mean_wait,
        "mean_run": it.mean_run,
        "cpu_hours": it.cpu_hours,
        "machine_use": it.machine_use,
        "failures": [{"reason": reason, "jobs": count} for reason, count in it.failures],
        "success_rate": it.success_rate,
    }


def audit_entry(it: AuditEntry) -> Document:
    who = {"number": it.number, "at": iso_time(it.at), "actor": it.actor, "host": it.host}
    what = {"action": it.action, "subject": it.subject, "detail": it.detail, "reason": it.reason}
    return {key: value or None for key, value in (who | what).items()}


def audit_check(it: AuditCheck) -> Document:
    verdict: Document = {"intact": not it.problems, "entries": it.entries}
    return verdict | {"digest": it.digest, "problems": it.problems}


def probe(facts: Facts) -> Document:
    machine = facts.machine
    return {
        "name": machine.name,
        "os": machine.os,
        "release": machine.release,
        "architecture": machine.architecture,
        "cpus": machine.cpus,
        "memory": machine.memory,
        "gpus": machine.gpus,
        "free_disk": machine.free_disk,
        "python": machine.python,
        "compilers": machine.compilers,
        "programs": machine.programs,
        "mpi": machine.mpi,
        "scheduler": machine.scheduler,
        "nodes": machine.nodes and _nodes(machine.nodes),
        "round_trip": facts.round_trip,
        "rate_up": facts.rate,
        "rate_down": facts.rate_down,
    }


def _nodes(it: Nodes) -> Document:
    largest = {"cpus": it.cpus, "memory": it.memory, "gpus": it.gpus}
    return {"count": it.count, "all_cpus": it.all_cpus, **largest}
