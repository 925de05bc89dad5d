"""What the directives of an sbatch script mean, and what the script expects to find."""

from __future__ import annotations

import os
import re
import shlex
import socket
from dataclasses import replace
from pathlib import Path

from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.directives import Directive
from rvce.core.model.spec import Resources
from rvce.core.storage import durable
from rvce_server.backends.cluster import units
from rvce_server.backends.cluster.scripts.meaning import Meaning
from rvce_server.backends.cluster.slurm.dialect import seconds
from rvce_server.store import audit
from rvce_server.store.job import Job
from rvce_server.system import parts

_SET_BY = {
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "ranks": ("ntasks", "ntasks-per-node"),
    "nodes": ("nodes",),
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    "time": ("time",),
}


class Script(Meaning):
    def time(self) -> float | None:
        return -(-(seconds(self.get("time")) or 0) // 60) * 60 or None

    def resources(self) -> Resources:
        nodes = units.count(self.get("nodes").partition("-")[0])
        per_node = units.count(self.get("ntasks-per-node"))
        ranks = units.count(self.get("ntasks")) or (per_node and per_node * (nodes or 1)) or nodes
        cpus = units.count(self.get("cpus-per-task"))
        per_cpu = units.size(self.get("mem-per-cpu"), 1 << 20) or 0
        on_a_node = (cpus or 1) * -(-(ranks or 1) // (nodes or 1))
        gres = re.search(r"\bgpu(?::[a-zA-Z][^:,]*)?(?::(\d+))?", self.get("gres"))
        gpus = (self.get("gpus-per-node") or self.get("gpus")).rpartition(":")[2]
        return Resources(
            cpus=cpus,
            ranks=ranks,
            nodes=nodes,
            memory=units.size(self.get("mem"), 1 << 20) or per_cpu * on_a_node or None,
            gpus=int(gres[1] or 1) if gres else units.count(gpus),
            time=self.time(),
        )

    def left_open(self, described: Resources) -> Resources:
        """sbatch refuses some pairs of options, such as `--mem` with `--mem-per-gpu`."""
        left, names = super().left_open(described), {each.name for each in self.all}
        if names & {"mem", "mem-per-cpu", "mem-per-gpu"}:
            left = replace(left, memory=None)
        if any(name.startswith(("gres", "gpus")) for name in names):
            left = replace(left, gpus=None, gpu_type=None)
        return replace(left, cpus=None) if "cpus-per-gpu" in names else left

    def overruled(self, keys: set[str], described: Resources) -> tuple[Meaning, Resources]:
        """As on sbatch's command line, `--ntasks-per-node` still counts beside `--nodes`."""
        names = {name for key in keys for name in _SET_BY[key]}
        kept = [each for each in self.all if each.name not in names]
        if "gpus" in keys:
            kept = [each for each in kept if not (each.name == "gres" and "gpu" in each.value)]
        for key in keys & {"nodes", "ranks"} if self.resources().ranks else ():
            if count := getattr(described, key):
                name = _SET_BY[key][0]
                kept.append(Directive(name, str(count), (f"--{name}={count}",), 0))
        return replace(self, all=tuple(kept)), described

    def stand_in(self, job: Job, hosts: list[str], folder: Path) -> dict[str, str]:
        asked, host = job.spec.resources, socket.gethostname()
        srun = durable.private_folder(folder / "bin") / "srun"
        command = shlex.join(parts.python_command("rvce_server.backends.cluster.slurm.srun"))
        srun.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        srun.chmod(0o700)
        ranks = str(asked.ranks or 1)
        found = {"JOB_ID": job.id, "JOB_NAME": job.spec.name, "JOB_NODELIST": host}
        found |= dict.fromkeys(("JOB_NUM_NODES", "NNODES"), str(asked.nodes or 1))
        found |= dict.fromkeys(("NTASKS", "NPROCS"), ranks)
        found |= {"CPUS_PER_TASK": str(asked.cpus or 1), "CPUS_ON_NODE": str(asked.total_cpus)}
        if job.spec.backend not in CLUSTERS:  # MPI takes these for proof that it is under Slurm
            found |= {"JOBID": job.id, "NODELIST": host, "TASKS_PER_NODE": ranks}
        variables = {f"SLURM_{name}": value for name, value in found.items()}
        return variables | {"PATH": f"{srun.parent}:{os.environ['PATH']}"}

    def array_variables(self, env: dict[str, str], indices: list[int]) -> dict[str, str]:
        facts = {"ID": env["RVCE_TASK_ID"], "COUNT": len(indices)}
        facts |= {"MIN": indices[0], "MAX": indices[-1]}
        found = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}
        return found | {"SLURM_ARRAY_JOB_ID": env.get("SLURM_ARRAY_JOB_ID") or env["SLURM_JOB_ID"]}

    def file_name(self, stream: str, env: dict[str, str], name: str) -> str:
        pattern = self.get(stream) or (self.get("output") if stream == "error" else "")
        if "\\" in pattern:
            return pattern.replace("\\", "")
        id = env["SLURM_JOB_ID"]
        values = {
            "j": id,
            "J": id,
            "A": env.get("SLURM_ARRAY_JOB_ID", id),
            "x": name,
            "%": "%",
            "a": env.get("SLURM_ARRAY_TASK_ID", "4294967294"),
            "n": "0",
            "t": "0",
            "s": "batch",
            "N": env.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0],
            "u": audit.user_name(os.getuid()),
        }

        def value(found: re.Match[str]) -> str:
            text = values.get(found[2], found[0])
            return text.zfill(min(int(found[1] or 0), 10)) if text.isdigit() else text

        return re.sub(r"%(\d*)(.)", value, pattern)
