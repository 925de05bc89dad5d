"""Windows at the near end, over a real sshd."""

import os
import random
import signal
import socket
import stat
import subprocess

from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.sync.table import Table
from tests.support import need, wait_until
from tests.support.campaign import GATE


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_run_has_modes_a_kept_connection_and_a_stat_cache(p):
    (p.far_home / ".bashrc").write_text("umask 027\n")
    for name in ("src/data é.txt", "src/tool", "src/private.env"):
        p.write(name, "echo ran\n")
    p.write("src/go.sh", "#!/bin/sh\nmkdir -p out; cat src/data* > out/copy; src/tool\n")
    p.write(".gitignore", "*.env\r\n")
    git = f"{need('git')} init -q && git add src/tool && git update-index --chmod=+x src/tool"
    subprocess.run(git, shell=True, cwd=p.work, env=p.env, check=True)
    p.describe("[send]\r\nsrc  gitignore=yes\r\n[run]\r\nsrc/go.sh\r\n[fetch]\r\nout\r\n")
    assert p.rvce("run").out == "ran\n"
    assert p.read("out/copy") == "echo ran\n"
    modes = {path.name: mode(path) for path in (p.far / "src", *(p.far / "src").iterdir())}
    assert modes == {"src": 0o750, "go.sh": 0o750, "tool": 0o750, "data é.txt": 0o640}

    stats = p.work / ".rvce/sync/stats"
    p.rvce("run")
    before = stats.read_bytes()
    assert b"src/go.sh" in Table(stats, flush=False).refresh().rows
    again = p.rvce("run")
    assert "sent nothing, fetched nothing" in again.err
    assert stats.read_bytes() == before, "a file was hashed again"
    assert (again.connections, p.link.connections) == (0, 1)
    assert again.bytes < 1500

    p.write("src/data é.txt", "echo new\n")
    p.rvce("run --snapshot")
    assert p.read("results/4/out/copy") == "echo new\n"
    assert "disconnected from far" in p.rvce("disconnect").err
    assert p.rvce("status").connections == 1


def test_a_killed_run_is_resumed_across_cuts(p):
    p.write("in", random.Random(1).randbytes(700_000))
    p.describe(f"[send]\nin\n[run]\ntouch ~/up\n{GATE}cat in in > out; echo done\n[fetch]\nout\n")
    running = p.start("exec rvce run")
    wait_until((p.far_home / "up").exists, 120)
    os.kill(running.pid, signal.SIGKILL)
    running.wait()
    p.go()
    p.link.cut_every = 300_000
    p.link.cut()
    resumed = p.rvce("resume")
    assert resumed.out == "done\n"
    assert resumed.connections > 1
    assert (p.work / "out").read_bytes() == (p.work / "in").read_bytes() * 2


def test_watch_sends_an_edit_and_a_new_script(p):
    p.write("src/a", "1")
    p.describe("[send]\nsrc\n")
    watching = p.start("exec rvce watch")
    assert "watching" in watching.stderr.readline()
    assert "up to date" in watching.stderr.readline()
    p.write("src/a", "2")
    p.write("src/deep/new", "#!/bin/sh\n")
    wait_until(lambda: (p.far / "src/a").read_text() == "2" and (p.far / "src/deep/new").exists())
    assert mode(p.far / "src/deep/new") == 0o755


def test_names_that_windows_cannot_hold_are_reported_and_the_rest_arrive(p):
    bad = ["12:30.log", "aux.txt", "dot.", "what?", "..\\escape", "GIT~1"]
    p.describe("[fetch]\nout\n")
    (p.far / "out/a:b").mkdir(parents=True)
    for name in (*bad, "a:b/inside", "Twin", "twin", "good", "read-only"):
        (p.far / "out" / name).write_text(name)
    (p.far / "out/read-only").chmod(0o444)
    (p.far / "out/latest").symlink_to("good")
    said = p.rvce("fetch").err
    assert sorted(os.listdir(p.work / "out")) == ["Twin", "good", "read-only"]
    assert not (p.work / "escape").exists()
    for words in ("Windows cannot hold", "out/12:30.log", "and 2 more", "out/twin", "out/latest"):
        assert words in said
    (p.far / "out/read-only").write_text("new")
    assert "fetched 1 file" in p.rvce("fetch").err
    assert p.read("out/read-only") == "new"


class Address(Record, kind="keeper"):
    port: int


def test_the_keeper_serves_nobody_who_lacks_its_secret(p):
    p.describe("")
    p.rvce("status")
    (address,) = filter(None, (journal.first(it, Address) for it in (p.home / "rvce").iterdir()))
    with socket.create_connection(("127.0.0.1", address.port), 30) as stranger:
        stranger.sendall(bytes(16))
        assert stranger.recv(100) == b""
    assert p.rvce("status").connections == 0
