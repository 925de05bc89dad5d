"""What is particular to Slurm, on a real cluster."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from rvce.core.messages.probe import Nodes
from rvce_server.backends.cluster import commands
from tests.support import need, skip, wait_until
from tests.support.cluster import intercept


def shown(site, id):
    """Slurm's own record of a job."""
    text = site.scheduler.run("scontrol", "show", "job", site.job(id)["backend_id"])
    return dict(re.findall(r"(\S+?)=(\S*)", text))


def test_the_keys_reach_slurm_just_as_the_dry_run_says(site):
    calls = intercept(site.box, "sbatch")
    job = (
        "[job]\nname = heat wave\nqueue = main\naccount = lab\npriority = P1\nhold = yes\n"
        "start = 2031-03-04 12:00\nranks = 2\ncpus = 2\nnodes = 1\nmemory = 1G\ntime = 90s\n"
        "licenses = tool:2\nneeds = fast\nretries = 1\nextra = --comment 'as asked'\n[run]\ntrue"
    )
    dry = site.run(job, "--dry-run")
    assert site.scheduler.run("squeue", "--noheader") == ""
    id = site.submit(job)
    (promised,) = re.findall(r"sbatch (.*)", dry.stdout + dry.stderr)
    really = re.sub(r"[0-9a-f]{16}", "TOKEN", calls()[-1]).replace(f"/jobs/{id}/", "/jobs/ID/")
    assert " ".join(shlex.split(promised)) == really
    expected = {"Account": "lab", "Nice": "50", "Reason": "JobHeldUser", "NumTasks": "2"}
    expected |= {"CPUs/Task": "2", "MinMemoryNode": "1G", "TimeLimit": "00:02:00", "Requeue": "1"}
    expected |= {"Licenses": "tool:2", "Features": "fast", "Comment": "as"}
    assert shown(site, id).items() >= expected.items()


def test_a_refusal_comes_in_slurms_words_and_before_any_build(site):
    refused = site.run("[job]\nqueue = nowhere\n[build]\ntouch built\n[run]\ntrue", code=125)
    assert "invalid partition" in refused.stderr
    assert not (site.workspace / "built").exists()
    assert "Invalid license" in site.run("[job]\nlicenses = x\n[run]\ntrue", code=125).stderr


def test_status_gives_slurms_id_and_its_reason_for_waiting(site):
    first = site.submit("[job]\nlicenses = tool:3\n[run]\nGATE")
    site.reaches(first, "running")
    second = site.submit("[job]\nlicenses = tool\n[run]\ntrue")
    waiting = site.reaches(second, "queued", "Licenses")
    assert site.scheduler.run("squeue", "-h", "-t", "PD", "-o", "%i").split() == [
        waiting["backend_id"]
    ]
    (queue,) = site.json("queue", "list")
    assert (queue["name"], queue["running"], queue["waiting"]) == ("main", 1, 1)
    hosts = site.json("hosts")
    assert sorted(host["state"] for host in hosts) == ["busy", "idle", "idle"]
    site.scheduler.run("scancel", waiting["backend_id"])
    site.reaches(second, "cancelled", "cancelled in Slurm")
    site.scheduler.run("scancel", site.job(first)["backend_id"])
    site.reaches(first, "cancelled", "cancelled in Slurm")


def test_the_size_of_the_cluster_counts_each_node_once_and_hidden_ones_too(site):
    calls = intercept(site.box, "sinfo", '$real "$@"')
    assert commands.nodes("slurm", site.box.env) == Nodes(3, 12, 4, 4000 << 20, 0)
    assert "--all" in calls()[0].split()
    assert commands.nodes("slurm", {"PATH": str(site.box.work)}) is None


def test_steps_run_through_srun_and_spread_over_the_nodes(site):
    steps = "".join(
        f"[step {me}] cpus=4 after=none\necho $SLURM_STEP_ID $SLURMD_NODENAME > {me}\n"
        f"until [ -e {other} ]; do sleep 0.1; done\n"
        for me, other in ("ab", "ba")
    )
    site.run(f"[job]\nnodes = 2\nranks = 2\ncpus = 4\n{steps}")
    a, b = ((site.workspace / name).read_text().split() for name in "ab")
    assert {a[0], b[0]} == {"0", "1"}
    assert a[1] != b[1]


def test_exec_is_a_step_of_the_running_job(site):
    id = site.submit("[job]\nnodes = 2\n[run]\nGATE")
    slurm_id = site.reaches(id, "running")["backend_id"]
    script = "echo $SLURM_JOB_ID.$SLURM_STEP_ID; srun printenv SLURMD_NODENAME | sort -u | wc -l"
    assert site.rvce("exec", id, "--", "sh", "-c", script).stdout.split() == [f"{slurm_id}.1", "2"]


def test_mpi_ranks_start_across_nodes(site):
    need("mpicc")
    site.box.write(
        "sum.c",
        "#include <mpi.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
        "int main() { int one = 1, all; MPI_Init(0, 0);\n"
        "MPI_Allreduce(&one, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);\n"
        'printf("%s:%d\\n", getenv("SLURMD_NODENAME"), all); return MPI_Finalize(); }\n',
    )
    loopback = "OMPI_MCA_pml = ob1\nOMPI_MCA_btl = self,tcp\nOMPI_MCA_btl_tcp_if_include = lo\n"
    done = site.run(
        f"[send]\nsum.c\n[env]\n{loopback}UCX_TLS = self,sm\n[build]\n$MPICC -o sum sum.c\n"
        "[job]\nparallel = mpi\nranks = 3\nnodes = 3\n[run]\n$RVCE_LAUNCH ./sum"
    )
    assert sorted(re.findall(r"n\d:\d", done.stdout)) == ["n1:3", "n2:3", "n3:3"]
    bare = "printenv SLURM_STEP_ID; env -u SLURM_STEP_ID ./sum; ./sum"
    done = site.run(f"[send]\nsum.c\n[env]\n{loopback}[run]\n{bare}", code=1)
    assert re.fullmatch(r"0\nn\d:1\n", done.stdout)
    assert "`env -u SLURM_STEP_ID`" in done.stderr


def test_an_array_past_slurms_highest_index_keeps_its_own(site):
    site.run("[job]\narray = 5000-5004:2\n[run]\ntouch task-$RVCE_TASK_ID")
    names = sorted(path.name for path in site.workspace.glob("task-*"))
    assert names == ["task-5000", "task-5002", "task-5004"]


def test_an_array_larger_than_slurm_takes_is_split(site):
    id = site.submit("[job]\narray = 1-2500%5\nhold = yes\n[run]\ntrue")
    arrays = site.scheduler.run("squeue", "-h", "-S", "i", "-o", "%K %E").splitlines()
    assert [line.split()[0] for line in arrays] == ["0-1000%5", "0-1000%5", "0-497%5"]
    assert ["afterany" in line for line in arrays] == [False, True, True]
    site.rvce("cancel", id)
    assert site.scheduler.run("squeue", "--noheader") == ""


def test_slurms_own_time_limit_is_a_timeout_or_a_restart(site):
    """Both at once, since Slurm looks at its limits only twice a minute."""
    id = site.submit("[run]\nsleep 300")
    saves_on_term = site.start(
        """
        [job]
        restarts = 1
        [step a]
        [ "$RVCE_RESTART" = 0 ] || { echo whole > result; exit; }
        trap 'echo half > result; exit 0' TERM; touch ~/up; while :; do sleep 0.05; done
        [step b]
        [ "$RVCE_RESTART" = 0 ] || cp result used
        """
    )
    for slurm_id in [site.reaches(each, "running")["backend_id"] for each in (id, saves_on_term)]:
        site.scheduler.run("scontrol", "update", f"JobId={slurm_id}", "EndTime=now+1")
    assert site.appears("used") == "whole\n"
    assert "Slurm's time limit" in site.rvce("wait", id, code=124).stderr


@pytest.fixture
def ordinary(site):
    """The far end is another account, without root's powers over Slurm."""
    if os.getuid() == 0:
        need("setpriv")
        if not shutil.which("python3", path="/usr/bin"):
            skip("needs the system's python3")
        home = site.box.root / "ordinary"
        home.mkdir()
        shutil.chown(home, "nobody")
        site.box.root.chmod(0o755)
        site.workspace = home / "rvce" / "work"
        become = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
        login = f"env -C {home} HOME={home} PATH=/usr/bin:/bin TMPDIR=/tmp"
        site.remote |= {"host": "login", "transport": "command", "command": f"{become} {login}"}
    return site


def test_an_ordinary_user_controls_a_job(ordinary):
    site = ordinary
    site.box.write(
        "work.sh",
        "trap 'echo USR1 >> heard' USR1; trap 'echo USR2 >> heard' USR2\n"
        "while :; do echo $(id -u) >> ticks-$SLURM_PROCID; sleep 0.05; done\n",
    )
    id = site.submit(
        "[send]\nwork.sh\n[job]\nstart = +1h\ntime = 1h\nranks = 2\nnodes = 2\n"
        "checkpoint = USR1 90s\n[run]\n$RVCE_LAUNCH sh work.sh 2>/dev/null"
    )
    site.rvce("job", "hold", id)
    site.rvce("job", "alter", id, "time=20m", "priority=P1", "memory=200M", "name=other")
    expected = {"Priority": "0", "TimeLimit": "00:20:00", "Nice": "50", "JobName": "other"}
    assert shown(site, id).items() >= (expected | {"MinMemoryNode": "200M"}).items()
    site.rvce("job", "release", id)
    site.reaches(id, "queued", "BeginTime")
    site.rvce("job", "start", id)
    assert site.appears("ticks-1").split()[0] != "0"

    refused = site.rvce("job", "alter", id, "time=5h", code=125)
    assert "denied" in refused.stderr

    def states():
        ranks = [pid for pid, words in site.box.processes().items() if words.endswith("work.sh ")]
        stats = [Path(f"/proc/{pid}/stat").read_text() for pid in ranks]
        return {stat.split()[2] for stat in stats if "(sh)" in stat}

    site.rvce("job", "pause", id)
    wait_until(lambda: states() == {"T"})
    site.reaches(id, "paused")
    site.rvce("job", "unpause", id)
    wait_until(lambda: "T" not in states())
    site.rvce("job", "checkpoint", id)
    site.rvce("job", "signal", id, "USR2")
    wait_until(lambda: sorted(site.appears("heard").split()) == ["USR1", "USR1", "USR2", "USR2"])
    site.rvce("cancel", id)
    site.reaches(id, "cancelled")
    wait_until(lambda: not states())

    site.describe("[run]\necho attempt $RVCE_ATTEMPT")
    assert site.rvce("job", "rerun", id).stdout == "attempt 2\n"


def test_the_debug_log_names_the_extra_options_and_not_their_values(site):
    site.describe("[job]\nextra = --comment hunter2 --wckey=hunter3 -Jhunter4\n[run]\ntrue")
    log = site.rvce("--verbose", "run").stderr
    assert re.search(r"sbatch .* --comment \.\.\. --wckey=\.\.\. -J\.\.\. .*exit code 0", log), log
    assert "hunter" not in log
