"""A trace crosses a real sshd, from the agent as it is shipped, on a link that keeps being cut."""

import shutil
from pathlib import Path

from rvce.core.model import trace
from rvce.replay.analysis import analyse
from tests.support.mpi import mpi_environment
from tests.support.rig import HOST, Rig


def test_a_trace_is_small_resumes_after_cuts_and_replays_with_the_link_down():
    settings = "".join(f"{name} = {value}\n" for name, value in mpi_environment("openmpi").items())
    with Rig() as rig:
        shutil.copy(Path(__file__).with_name("programs") / "ring.c", rig.work)
        (rig.work / "job.desc").write_text(
            f"[remote]\nhost = {HOST}\nbackend = builtin\n[env]\n{settings}"
            "[send]\nring.c\n[build]\n$MPICC ring.c -o ring\n"
            "[job]\nparallel = mpi\nranks = 2\n[run]\n$RVCE_LAUNCH ./ring 60000 -1 finish\n"
            "[trace]\nmpi\nprocesses\n"
        )
        ran = rig.measure("rvce run")
        assert ran.code == 0, ran.err
        (stored,) = rig.work.glob(".rvce/traces/*/1.trace")
        packed = stored.read_bytes()
        assert len(analyse(trace.decode(packed)).traffic.messages) == 120_000
        assert len(packed) < 8 * 120_000

        rig.link.cut_every = 7000 + len(packed) // 3
        again = rig.measure("rvce disconnect; rvce trace 1 --refresh --format text")
        assert again.code == 0, again.err
        assert again.connections >= 3
        assert stored.read_bytes() == packed
        assert [path.name for path in stored.parent.iterdir()] == ["1.trace"]

        rig.link.refuse = True
        offline = rig.measure("rvce disconnect; rvce trace 1 --output replay.html")
        assert (offline.code, offline.connections) == (0, 0)
