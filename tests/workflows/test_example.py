"""examples/chain, over a real sshd to a real Slurm."""

import shutil
from pathlib import Path

from tests.support import cluster, wait_until
from tests.support.campaign import REMOTE

EXAMPLE = Path(__file__).parents[2] / "examples" / "chain"


def test_mesh_solve_and_plot_finish_with_restarts_while_the_link_is_down(p):
    shutil.copytree(EXAMPLE, p.work, dirs_exist_ok=True)
    p.write("job.desc", REMOTE.replace("builtin", "slurm") + p.read("job.desc"))
    with cluster.start("slurm") as slurm:
        (p.far_home / ".profile").write_text(f"export SLURM_CONF={slurm.env['SLURM_CONF']}\n")
        assert p.rvce("run plot --detach").out == "1\n2\n3\n"
        with p.link_down():
            wait_until(lambda: not any("agent.main" in it for it in p.processes().values()))
            assert not (p.far / "profile.svg").exists()
            wait_until((p.far / "profile.svg").exists, timeout=180)
        done = p.json("resume")
    assert [job["state"] for job in done["jobs"]] == ["success"] * 3
    assert done["jobs"][1]["restart"] >= 2
    assert "step 100, total heat 500" in p.read("profile.svg")
