"""Writes this release's sample: `unshare -um python -m tests.samples.write NAME`, as root.

Add a sample when a release stores something new. Never write an old one again: it stands for
the state that users of that release have.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.samples import archive, situations
from tests.samples.situations import ENV, HOME, ROOT
from tests.support import kill_marked


def neutral(text):
    """Without this machine's boot id, interpreter and login profile."""
    env = json.dumps({name: ENV[name] for name in ("HOME", "PATH")}, separators=(",", ":"))
    text = re.sub(rb'^(login 0 \{"env":).*', rb"\1%s}" % env.encode(), text)
    text = re.sub(rb'"boot":"[^"]*"', b'"boot":"an-earlier-boot"', text)
    return text.replace(os.fsencode(sys.executable), b"/usr/bin/python3")


def pack(target):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        seconds, nanoseconds = divmod((ROOT / member.name).lstat().st_mtime_ns, 10**9)
        member.pax_headers["mtime"] = f"{seconds}.{nanoseconds:09}"
        return member

    # Programs are left out: they are made again, and pip and a venv's scripts are not ours.
    programs = [HOME / ".rvce" / name for name in ("agent", "tracers", "python/pips")]
    for unwanted in (ROOT / "tmp", HOME / ".cache", *programs, *ROOT.rglob("__pycache__")):
        shutil.rmtree(unwanted, ignore_errors=True)
    for script in [*HOME.glob(".rvce/**/bin/[aA]ctivate*")]:
        script.unlink()
    for path in archive.files(ROOT):
        archive.edit(path, neutral)
    with tarfile.open(target, "w:xz") as tar:
        for folder in sorted(ROOT.iterdir()):
            tar.add(folder, folder.name, filter=anonymous)


def main():
    target = Path(__file__).with_name(f"{sys.argv[1]}.tar.xz")
    for kind in ("uts", "mnt"):
        if os.readlink(f"/proc/self/ns/{kind}") == os.readlink(f"/proc/{os.getppid()}/ns/{kind}"):
            sys.exit("run this under `unshare -um`, since it changes the host's name and address")
    if target.exists():
        sys.exit(f"{target.name} exists: choose a new name")
    socket.sethostname(archive.HOST)
    for folder in (ROOT, HOME, ROOT / "tmp"):
        folder.mkdir()
    (ROOT / "tmp/hosts").write_text(f"127.0.0.1 {archive.HOST} localhost\n")  # for Slurm
    subprocess.run(["mount", "--bind", ROOT / "tmp/hosts", "/etc/hosts"], check=True)
    try:
        situations.play()
    finally:
        kill_marked(f"HOME={HOME}")
    pack(target)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
