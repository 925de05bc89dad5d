"""What the directives of a PBS script mean, and what the script expects to find."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from rvce.core.model.spec import Resources
from rvce_server.backends.cluster import units
from rvce_server.backends.cluster.dialect import DIALECT
from rvce_server.backends.cluster.pbs.dialect import OpenPbs
from rvce_server.backends.cluster.pbs.inventory import seconds
from rvce_server.backends.cluster.scripts.meaning import Meaning
from rvce_server.store.job import Job

_CHUNKS = {"select", "nodes", "ncpus", "procs", "mem"}


class Script(Meaning):
    def time(self) -> float | None:
        return seconds(self.pairs("resources").get("walltime", "")) or None

    def resources(self) -> Resources:
        """Only the first kind of chunk is read."""
        asked = self.pairs("resources")
        first, *rest = (asked.get("select") or asked.get("nodes", "")).partition("+")[0].split(":")
        chunk = dict(item.split("=", 1) for item in (first, *rest) if "=" in item)
        nodes = units.count(first)
        cpus = units.count(chunk.get("ncpus") or asked.get("ncpus", ""))
        per_node = units.count(chunk.get("mpiprocs") or chunk.get("ppn", "")) or 1
        total = units.size(asked.get("mem", "")) or 0
        return Resources(
            cpus=cpus and max(1, cpus // per_node),
            ranks=units.count(asked.get("procs", "")) or (nodes and nodes * per_node),
            nodes=nodes,
            memory=units.size(chunk.get("mem", "")) or total // (nodes or 1) or None,
            gpus=units.count(chunk.get("ngpus") or chunk.get("gpus", "")),
            time=self.time(),
        )

    def left_open(self, described: Resources) -> Resources:
        """A job's chunks are asked for in one piece, which is the script's or the description's."""
        if self.pairs("resources").keys() & _CHUNKS:
            return Resources(time=described.time, licenses=described.licenses)
        return described

    def overruled(self, keys: set[str], described: Resources) -> tuple[Meaning, Resources]:
        """To change one figure of the chunks, rvce must ask for them all itself."""
        dropped = {"walltime"} if "time" in keys else set()
        if keys - {"time"} and self.pairs("resources").keys() & _CHUNKS:
            dropped |= _CHUNKS
            own = self.resources()
            if "nodes" in keys and own.ranks and own.nodes and described.nodes:
                own = replace(own, ranks=own.ranks // own.nodes * described.nodes)
            sizes = {key: getattr(own, key) for key in ("cpus", "ranks", "nodes", "memory", "gpus")}
            described = replace(described, **{k: v for k, v in sizes.items() if k not in keys})
        kept = []
        for each in self.all:
            if each.name == "resources":
                items = [it for it in each.value.split(",") if it.partition("=")[0] not in dropped]
                each = replace(each, value=",".join(items), words=("-l", ",".join(items)))
            kept += [each] * bool(each.value or each.name != "resources")
        return replace(self, all=tuple(kept)), described

    def stand_in(self, job: Job, hosts: list[str], folder: Path) -> dict[str, str]:
        asked = job.spec.resources
        ranks = asked.ranks or 1
        per_node = -(-ranks // len(hosts))
        nodes = folder / "nodes"
        nodes.write_text("".join(f"{hosts[n // per_node]}\n" for n in range(ranks)))
        return {
            "PBS_JOBID": job.id,
            "PBS_JOBNAME": job.spec.name,
            "PBS_NODEFILE": str(nodes),
            "PBS_NP": str(ranks),
            "PBS_NUM_NODES": str(len(hosts)),
            "PBS_NUM_PPN": str(per_node),
            "NCPUS": str(per_node * (asked.cpus or 1)),
        }

    def array_variables(self, env: dict[str, str], indices: list[int]) -> dict[str, str]:
        return dict.fromkeys(("PBS_ARRAYID", "PBS_ARRAY_INDEX"), env["RVCE_TASK_ID"])

    def file_name(self, stream: str, env: dict[str, str], name: str) -> str:
        pattern = self.get(stream)
        path = re.sub(r"\$\{?(\w+)\}?", lambda found: env.get(found[1], ""), pattern)
        path = re.sub(r"^[\w.-]+:", "", path)  # the host to copy it to
        index = env.get("RVCE_TASK_ID", "")
        if os.path.isdir(path) or path.endswith("/"):
            number = re.split(r"\D", env.get("PBS_JOBID") or env["RVCE_JOB_ID"])[0]
            if env.get(DIALECT) == OpenPbs.name:
                return os.path.join(path, f"{env['PBS_JOBID']}.{stream[:2].upper()}")
            path = os.path.join(path, f"{name}.{stream[0]}{number}")
        if "^array_index^" in path or "PBS_" in pattern or not (path and index):
            return path.replace("^array_index^", index)
        return f"{path}-{index}"
