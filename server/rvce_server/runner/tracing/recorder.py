"""The runner's side of a traced attempt: the folder, the steps' environment, and the samplers."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rvce.core.model.spec import JobSpec
from rvce.core.storage import durable
from rvce_server.runner.allocation import Allocation
from rvce_server.runner.tracing import departures, notes, preload
from rvce_server.system import parts

_SAMPLER = "rvce_server.runner.tracing.sampler"


@contextlib.contextmanager
def record(spec: JobSpec, allocation: Allocation, folder: Path) -> Iterator[dict[str, str]]:
    """Record into `folder` whatever runs with the environment that this gives."""
    kinds, cap = set(spec.trace.kinds), spec.trace.max_size
    for_samples = 0 if "processes" not in kinds else cap // 4 if len(kinds) > 1 else cap
    with contextlib.ExitStack() as stack:
        environment = {}
        try:
            durable.private_folder(folder)
            environment = {"RVCE_TRACE": str(folder), "RVCE_TRACE_BYTES": str(cap - for_samples)}
            if sys.platform == "linux" and (models := sorted(kinds & {"mpi", "pvm"})):
                for model in models:
                    preload.build_ahead(model)
                stack.enter_context(departures.watching(folder))
            if for_samples and sys.platform != "linux":
                notes.warn(folder, "processes are sampled only on Linux")
            elif for_samples:
                stack.enter_context(_sampling(spec, allocation, folder, for_samples))
        except OSError as error:
            notes.warn(folder, f"processes were not sampled: {durable.file_error(error)}")
        yield environment


@contextlib.contextmanager
def _sampling(spec: JobSpec, allocation: Allocation, folder: Path, room: int) -> Iterator[None]:
    nodes, each_node = allocation.on_each_node()
    settings = (folder, spec.trace.interval, room // nodes)
    command = [*each_node * (nodes > 1), *parts.python_command(_SAMPLER), *map(str, settings)]
    quiet = subprocess.DEVNULL
    samplers = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
    try:
        yield
    finally:
        samplers.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            samplers.wait(timeout=2)
        samplers.kill()
        samplers.wait()
        if nodes > 1 and (sampled := len(list(folder.glob("sampler.*")))) < nodes:
            notes.warn(folder, f"processes were sampled on only {sampled} of {nodes} nodes")
