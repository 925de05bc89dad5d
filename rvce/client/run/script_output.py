"""The `[fetch]` entries for the files that a batch script names with `-o` and `-e`. No I/O."""

from __future__ import annotations

import glob
import posixpath
import re

from rvce.core.model import directives
from rvce.core.model.spec import JobSpec, PathRule

_NUMBER = "[0-9]*"


def rules(spec: JobSpec) -> list[PathRule]:
    """Globs, since ids are not known yet. A file outside the workspace is left where it is."""
    script = directives.read(spec.script or "", spec.backend)
    name = script.get("job-name") or spec.name
    folder = glob.escape(posixpath.join(spec.subfolder, script.get("chdir")))
    tasks = script.has("array") or spec.tasks is not None
    patterns = []
    for stream in filter(script.get, ("output", "error")):
        if script.backend == "slurm":
            patterns.append(_of_slurm(script.get(stream), name))
        else:
            patterns += _of_pbs(script.get(stream), stream, name, tasks)
    paths = dict.fromkeys(posixpath.normpath(posixpath.join(folder, each)) for each in patterns)
    inside = (path for path in paths if not re.match(r"/|~|\.\.(/|$)", path))
    return [PathRule(path, optional=True) for path in inside]


def _of_slurm(path: str, name: str) -> str:
    if "\\" in path:
        return glob.escape(path.replace("\\", ""))
    values = {"x": glob.escape(name), "%": "%", "s": "batch", "N": "?*", "u": "?*"}
    values |= dict.fromkeys("jJAant", _NUMBER)
    return re.sub(r"%\d*(.)", lambda found: values.get(found[1], found[0]), glob.escape(path))


def _of_pbs(path: str, stream: str, name: str, tasks: bool) -> list[str]:
    """The path may turn out to be a folder, in which each kind of PBS has its own names."""
    path = re.sub(r"^\$\{?PBS_O_WORKDIR\}?", ".", re.sub(r"^[\w.-]+:", "", path))
    if re.match(r"\$\{?(?!PBS_)\w", path):  # such as $HOME
        return []
    path = re.sub(r"\$\{?PBS_(JOBID|ARRAY\w+)\}?|\^array_index\^", _NUMBER, glob.escape(path))
    path = re.sub(r"\$\{?\w+\}?", "?*", path)
    within = [f"{glob.escape(name)}.{stream[0]}{_NUMBER}", f"{_NUMBER}.{stream[:2].upper()}"]
    files = [] if path.endswith("/") or path == "." else [path, *[f"{path}-{_NUMBER}"] * tasks]
    return [*files, *(posixpath.join(path, each) for each in within)]
