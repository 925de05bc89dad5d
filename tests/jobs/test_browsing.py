"""`rvce ls` and `rvce cat`, and which job they and `logs` mean."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.core.messages.browsing import Span
from rvce_server.agent.browsing import listing, spans
from tests.support import faults


def listed(site, *words, key="size"):
    return {entry["path"]: entry[key] for entry in site.json("ls", *words)}


@pytest.mark.parametrize("scheduler", ["builtin", "slurm"], indirect=True)
def test_a_sweep_is_listed_read_and_measured_task_by_task(site):
    site.run("""
        [sweep]
        n = 3, 40
        [metrics]
        x = x=(.*)
        [run]
        mkdir out; seq ${n} > out/n; echo kept > there; seq -f x=%g ${n}
        [fetch]
        out
        """)
    assert listed(site) == {"1_1": 11, "1_2": 116}
    assert listed(site, "1_2", key="here") == {"out": "same", "there": None}
    assert listed(site, "local:1", "1_1/out", key="here") == {"1_1/out/n": "same"}
    assert site.rvce("cat", "1_2", "out/n", "--tail", 1).stdout == "40\n"
    assert site.rvce("cat", "1_1/out/n").stdout == "1\n2\n3\n"
    assert "name one, such as 1_1" in site.rvce("cat", "out/n", code=2).stderr
    curves = {it["job"]: [point["value"] for point in it["points"]] for it in site.json("metrics")}
    assert curves == {"1_1": ["1", "2", "3"], "1_2": [str(n) for n in range(1, 41)]}


def test_the_default_is_the_last_jobs_folder_and_an_id_means_that_jobs(local):
    local.box.write("v", "sent")
    text = "[send]\nv\n[run]\necho $RVCE_JOB_ID | tee v"
    local.describe(text)
    assert "has run no job" in local.rvce("logs", code=2).stderr
    assert "no workspace" in local.rvce("ls", code=125).stderr
    local.rvce("sync")
    assert local.rvce("cat", "v").stdout == "sent"
    local.run(text, "--snapshot")
    local.run(text, "--snapshot")
    assert local.rvce("logs").stdout == local.rvce("cat", "v").stdout == "2\n"
    assert local.rvce("cat", "1", "v").stdout == "1\n"
    assert local.rvce("cat", "--workspace", "v").stdout == "sent"
    assert "snapshot of job 2" in local.rvce("ls").stderr
    (local.workspace / ".rvce/runs/1").rename(local.workspace / "moved")
    assert "is gone" in local.rvce("cat", "1", "v", code=125).stderr
    local.rvce("job", "remove", "2")
    assert "--workspace" in local.rvce("cat", "v", code=125).stderr


def test_a_file_that_a_later_job_wrote_is_not_passed_off_as_an_earlier_ones(local):
    text = "[run]\necho $RVCE_JOB_ID > out\n[fetch]\nout"
    local.run(text)
    local.run(text)
    assert "written after job 1 ended" in local.rvce("cat", "1", "out").stderr
    assert not local.rvce("cat", "2", "out").stderr
    local.rvce("job", "remove", "2")
    assert local.rvce("cat", "out").stdout == "2\n"


def test_ls_has_types_totals_and_what_is_here(local):
    for name in ("same", "edited", "src/a", "src/deep/b", "lib/c"):
        local.box.write(name, "12345")
    local.describe("[send]\nsame\nedited\nsrc\nlib")
    local.rvce("sync")
    for name in ("edited", "lib/c", "copied"):
        local.box.write(name, "54321")
    far, odd = local.workspace, "\x1b[2J\n\udcff"
    for name in ("copied", odd):
        (far / name).write_text("12345")
    (far / "link").symlink_to("src")
    os.mkfifo(far / "fifo")
    found = {it["path"]: (it["type"], it["size"], it["here"]) for it in local.json("ls")}
    assert found == {
        odd: ("file", 5, None),
        "copied": ("file", 5, "same size"),
        "edited": ("file", 5, "differs"),
        "fifo": ("other", 0, None),
        "lib": ("folder", 5, "differs"),
        "link": ("link", 0, None),
        "same": ("file", 5, "same"),
        "src": ("folder", 10, "same"),
    }
    shown = local.rvce("ls").stdout
    assert "\\x1b[2J\\n\\xff\n" in shown
    assert "link -> src\n" in shown
    assert listed(local, "link/a") == {"link/a": 5}
    assert listed(local, "~/rvce/work/src", key="here") == dict.fromkeys(
        ["~/rvce/work/src/a", "~/rvce/work/src/deep"]
    )


def test_a_huge_folder_gets_a_lower_bound_and_spares_its_neighbours(tmp_path, monkeypatch):
    for folder, count in (("huge", 300), ("small", 10)):
        (tmp_path / folder).mkdir()
        for number in range(count):
            (tmp_path / folder / str(number)).write_text("x")
    monkeypatch.setattr(listing, "_MOST_COUNTED", 100)
    huge, small = listing._entries(bytes(tmp_path), ["huge", "small"], 1, listing._Digests(None))
    assert (small.size, small.at_least) == (10, False)
    assert huge.at_least
    assert 50 < huge.size < 100


@given(st.text("a\n", max_size=30).map(str.encode), st.integers(0, 12), st.integers(1, 8))
def test_lines_are_found_across_any_blocks(data, count, block):
    def cut(span):
        start, end = spans.bounds(span, len(data), lambda at, size: data[at : at + size])
        return data[start:end]

    lines = data.splitlines(keepends=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "_BLOCK", block)
        assert cut(Span(lines=count)) == b"".join(lines[:count])
        assert cut(Span(lines=count, last=True)) == b"".join(lines[max(0, len(lines) - count) :])


def test_cat_gives_parts_and_refuses_what_would_hang(local):
    (local.box.home / "f").write_bytes(b"01\n34\n6\xff")
    os.mkfifo(local.box.home / "fifo")
    for options, part in {
        ("--head", 2): "01\n34\n",
        ("--bytes", "1-3"): "1\n3",
        ("--bytes", "6-"): "6\udcff",
        ("--bytes", "-1"): "\udcff",
    }.items():
        assert local.rvce("cat", "~/f", *options).stdout == part
    assert "MemTotal" in local.rvce("cat", "/proc/meminfo", "--head", 1).stdout
    for words, code, advice in (
        (["~/fifo"], 125, "only files"),
        (["/dev/zero"], 125, "only files"),
        (["~"], 125, "is a folder"),
        (["~/typo"], 125, "No such file"),
        (["~/f", "--bytes", "3-1"], 2, "not a range"),
        (["~/f", "--head", 1, "--tail", 1], 2, "choose one"),
        (["12"], 2, "write ./12"),
    ):
        assert advice in local.rvce("cat", *words, code=code).stderr


def test_each_takes_one_round_trip(local):
    local.run("[metrics]\nx = (.+)\n[run]\nseq 1200 | xargs touch; seq 99999 > n; echo 1")
    for words in (["ls"], ["cat", "n"], ["metrics"]):
        report = local.box.root / words[0]
        command = [sys.executable, faults.__file__, "count:trips:0", report, *words]
        subprocess.run(
            command, cwd=local.box.work, env=local.box.env, check=True, capture_output=True
        )
        assert report.read_text().count("trip") == 1, words
