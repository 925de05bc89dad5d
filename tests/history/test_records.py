"""`checkout`, `diff` and `compare`, and the stores behind them."""

import csv
import random
import shutil
import subprocess

import pytest

from rvce.client.records import store
from rvce.client.records.journal import RunJournal, Seen
from rvce.client.records.last_known import LastKnown
from rvce.client.records.plan import RunPlan
from rvce.client.records.versions import Versions
from rvce.client.scan.outgoing import Outgoing
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.status import Cursor, JobStatus, State
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.state import TreeState
from rvce.core.sync.table import Table
from tests.support import need
from tests.support.pair import tree

JOB = """
[send]
src
[params]
n = 1
api_token = hunter2
[job]
cpus = {cpus}
[run]
echo loss $((5 - n)) note =cmd
[metrics]
loss = loss (\\S+)
note = note (\\S+)
"""


def test_a_month_later_with_no_link_and_the_far_end_purged(p):
    table = random.Random(1).randbytes(400_000).hex()
    p.write("src/a.py", "one\ntwo\n")
    p.write("src/table", table)
    p.write("src/run.sh", "no newline").chmod(0o755)
    (p.work / "src/link").symlink_to("a.py")
    (p.work / "src/empty").mkdir()
    p.describe(JOB.format(cpus=1))
    first, described = tree(p.work / "src"), p.read("job.desc")
    p.rvce("run")
    p.write("src/a.py", "one\n2\n")
    p.write("src/table", table + "\0")
    p.write("src/new", "new\n")
    (p.work / "src/run.sh").unlink()
    p.describe(JOB.format(cpus=2))
    p.rvce("run --set n=7 --set api_token=other")
    p.write("src/a.py", "now\n")
    p.purge()
    shutil.rmtree(p.far)
    assert sum(path.stat().st_size for path in p.work.glob(".rvce/cache/*")) < 1.7 * len(table)

    with p.link_down():
        p.rvce("checkout 1 one")
        assert (tree(p.work / "one/src"), p.read("one/job.desc")) == (first, described)
        assert "--set n=7" in p.rvce("checkout 2 two").err
        assert "not an empty folder" in p.rvce("checkout 1 two", code=2).err

        shown = p.rvce("diff 1 2")
        assert all(
            line in shown.out for line in ("  n: 1 -> 7\n", "  job.cpus: 1 -> 2\n", "api_token")
        )
        assert "hunter2" not in shown.out
        assert "File src/table is changed" in shown.out
        subprocess.run(
            [need("git"), "apply", "--exclude=*/link"],
            cwd=p.work / "one",
            input=shown.out.encode(),
            check=True,
        )
        assert [p.read("one/src/a.py"), p.read("one/src/new")] == ["one\n2\n", "new\n"]
        assert not (p.work / "one/src/run.sh").exists()
        assert [(it["path"], it["change"]) for it in p.json("diff 2")["files"]] == [
            ("src/a.py", "changed")
        ]

        compared = p.rvce("compare 1 2 --sort loss --csv")
        assert shown.connections == compared.connections == 0
        rows = list(csv.DictReader(compared.out.splitlines()))
        assert list(rows[0]) == ["id", "version", "n", "cpus", "state", "time", "loss", "note"]
        assert [(row["id"], row["loss"], row["note"]) for row in rows] == [
            ("2", "-2", "'=cmd"),
            ("1", "4", "'=cmd"),
        ]
        assert "last known" in p.rvce("compare --state success").err


def test_diff_names_only_the_settings_that_differ(box):
    box.describe("[remote]\nhost = a\nbackend = builtin\n[remote] host=b\ncommand = env\n[run]\n:")
    box.rvce("run", "--host", "b")
    with (box.work / "job.desc").open("a") as file:
        file.write("\n[sweep]\nn = 1, 2\n")
    shown = box.rvce("diff", "1").stdout
    assert "remote.host: b -> a" in shown and "sweep.tasks: (unset) -> 2" in shown
    assert "backend" not in shown and "(unset) -> (unset)" not in shown


def test_compare_has_a_row_for_each_task_with_its_own_round(local):
    run = "[run]\necho got $(($n * $(cat v)))\n[metrics]\ngot = got (.*)"
    text = f"[send]\nv\n[params]\nn = 0\n[sweep]\nn = 1, 2\n{run}"
    local.box.write("v", "10")
    local.run(text)
    local.box.write("v", "3")
    local.rvce("job", "rerun", "1_2")
    assert "n=0" not in local.rvce("status", "1").stdout
    local.rvce("job", "remove", "1")
    rows = local.json("compare", "1", "--sort", "got")
    assert [(row["id"], row["params"], row["metrics"]) for row in rows] == [
        ("1_2", {"n": "2"}, {"got": "6"}),
        ("1_1", {"n": "1"}, {"got": "10"}),
    ]
    assert "-10" in local.rvce("diff", "1_1", "1_2").stdout
    assert "They have got" in local.rvce("compare", "1", "--sort", "gto", code=2).stderr


def test_compare_does_not_list_a_job_by_what_it_no_longer_is(local):
    local.submit("[job]\nhold = yes\nname = old\n[run]\n:")
    local.until("1", state="held")
    local.rvce("job", "alter", "1", "name=new")
    assert local.json("compare", "--name", "old") == []
    assert [row["name"] for row in local.json("compare", "--state", "held")] == ["new"]
    local.rvce("cancel", "1")
    assert local.json("compare", "--state", "held") == []


def test_a_checkout_runs_as_the_job_did(local):
    local.box.write("data/x", "x")
    local.box.write("tables/runs.csv", "n\n1\n2\n")
    local.run("[send]\ndata -> input\n[sweep]\nfrom = tables/runs.csv\n[run]\ncat input/x # →")
    then = local.box.root / "then"
    local.rvce("checkout", "1", then, env=local.box.env | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (then / "job.desc").read_bytes() == (local.box.work / "job.desc").read_bytes()
    assert (then / "input/x").read_text() == "x"
    assert local.json("run", cwd=then)["job"]["version"] == local.job("1")["version"]


def test_a_file_that_was_not_kept_is_named(local):
    for name in "abc":
        local.box.write(f"src/{name}", name)
    local.run("[send]\nsrc\n[run]\ntrue")
    shutil.rmtree(local.box.work / ".rvce/cache")
    local.box.write("src/b", "changed")
    assert local.json("checkout", "1", "then", code=125)["missing"] == ["src/b"]
    assert sorted(tree(local.box.work / "then/src")) == ["a", "c"]
    assert "no copy was kept for job 1" in local.rvce("diff", "1").stdout
    assert "no record of job 9" in local.rvce("diff", "9", code=125).stderr


def test_a_job_records_its_commit(local):
    def git(*words):
        command = [need("git"), "-c", "user.name=n", "-c", "user.email=n@example.org", *words]
        return subprocess.check_output(
            command, cwd=local.box.work, env=local.box.env, text=True
        ).strip()

    local.box.write("v", "1")
    local.describe(
        "[send]\nv\n[build]\necho ${RVCE_GIT_COMMIT-none}\n[run]\necho ${RVCE_GIT_DESCRIBE-}"
    )
    git("init", "-qb", "work")
    assert local.rvce("run").stdout == "none\n\n"
    git("add", ".")
    git("commit", "-qm", "first")
    git("tag", "v1")
    local.box.write("v", "2")
    commit = git("rev-parse", "HEAD")
    assert local.rvce("run").stdout == f"{commit}\nv1-dirty\n"
    git("checkout", "-q", "v")
    local.rvce("run")
    none, dirty, clean = local.json("status")
    assert (none["git"], dirty["git"]) == (
        None,
        {"commit": commit, "branch": "work", "dirty": True},
    )
    assert not clean["git"]["dirty"]
    assert none["version"] == clean["version"] != dirty["version"]


def test_a_branch_or_a_checkout_that_the_host_has_had_does_not_cross_again(p):
    noise = random.Random(1).randbytes
    one, two = (
        {f"src/{n}": noise(size) for n, size in enumerate([9000] * 20 + [600_000])} for _ in "12"
    )
    p.describe("[send]\nsrc\n[run]\ntrue")
    p.describe("[send]\nsrc\n[run]\ntrue", "../b", "w2")

    def cost(files, folder="."):
        for name, content in files.items():
            p.write(f"{folder}/{name}", content)
        spent = p.rvce("run", folder=folder).bytes
        assert tree(p.far_home / ("w" if folder == "." else "w2") / "src") == tree(
            p.work / folder / "src"
        )
        return spent

    assert min(cost(one), cost(two)) > 780_000
    assert cost(one) < 2000
    (p.far / "src/3").write_bytes(noise(9000))  # so that one must be checked, and asked for
    assert cost(one, "../b") < 13_000
    shutil.rmtree(p.far / ".rvce/cache")
    assert cost(two, "../b") > 780_000


def test_versions_come_back_whole_along_a_long_chain(tmp_path):
    rng, versions, rows, added = random.Random(1), Versions(tmp_path), {}, {}
    for _ in range(120):
        rows = {path: row for path, row in rows.items() if rng.random() < 0.95}
        rows[b"%d" % rng.randrange(40)] = manifest.entry(0o100644, 1, rng.randbytes(16))
        version = Change({}, rows, []).digest_after(b"")
        versions.add(rows, version, Table(tmp_path / "none", flush=False))
        added[version] = rows
    assert {version: versions.get(version) for version in added} == added
    for path in versions.unneeded([version]):
        path.unlink()
    assert versions.get(version) == rows
    assert versions.get(next(iter(added))) is None


@pytest.mark.parametrize("waiting", [False, True])
def test_the_store_keeps_its_budget_but_spares_a_waiting_run(local, waiting):
    noise, work = random.Random(1).randbytes, local.box.work
    first = noise(600_000)
    local.box.write("big", first)
    local.run("[send]\nbig\n[run]\ncmp big ~/first", *["--later"] * waiting, code=None)
    (local.box.home / "first").write_bytes(first)
    state = TreeState(work, 2_000_000, store.JobStore)
    for _ in range(5):
        local.box.write("big", noise(600_000))
        source = Outgoing(state, (PathRule("big"),), (), (), False).scan()
        store.store_of(state).keep_for_a_job(source, large=True)
    assert len(list(work.glob(".rvce/cache/file-*"))) == 3 + waiting
    local.rvce(*["resume"] if waiting else ["checkout", "1", "then"], code=0 if waiting else 125)


def test_a_followed_runs_journal_stays_small(tmp_path):
    journal = RunJournal.begin(tmp_path, RunPlan(RemoteSettings(), JobSpec()))
    for offset in range(3000):
        journal.note(Seen(Cursor("log", offset)))
        assert journal.path.stat().st_size < 10_000
    journal.lock.release()
    assert RunJournal.load(journal.path).cursor == Cursor("log", 2999)


def test_a_job_that_took_no_time_keeps_that_as_its_time(tmp_path):
    known = LastKnown(tmp_path / "heard")
    known.begin(JobStatus("1"))
    known.hear(JobStatus("1", state=State.SUCCESS, started=5.0, ended=5.01, _mark="abcd1234"))
    assert known.read().took == 0
