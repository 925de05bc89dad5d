"""A sample is a tar of one user's machine: `home/`, and a project folder for each situation.

Stored state names its own place and host, so both are replaced on the way in and out. That is done
here, on the bytes, so that nothing passes through the encoder of the release under test.
"""

import hashlib
import os
import re
import socket
import tarfile
import zlib
from decimal import Decimal

ROOT = "/tmp/rvce-sample"
HOST = "sample-host"

_LINE = re.compile(rb"([0-9a-f]{8}) ([a-z-]+ (\d+) \{.*\n)")


def unpack(sample, root):
    """As if it had been written under `root`, on this host, before a reboot."""
    with tarfile.open(sample) as tar:
        tar.extractall(root, **({"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}))
        for member in filter(tarfile.TarInfo.isfile, tar):  # tarfile rounds times to a float
            modified = int(Decimal(member.pax_headers.get("mtime", member.mtime)) * 10**9)
            os.utime(root / member.name, ns=(modified, modified))
    host = socket.gethostname()
    for path in files(root):
        if path.parent.name != "audit":  # its digests cover the host's name
            edit(path, lambda text: _moved(text, root, host))
    for path in sorted(root.rglob(f"*{HOST}*"), reverse=True):
        path.rename(path.with_name(path.name.replace(HOST, host)))
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = os.readlink(link).replace(ROOT, str(root))
        link.unlink()
        link.symlink_to(target)
    for workspace in root.glob("home/rvce/*"):
        was, now = (_leases(root, f"{it}/{workspace.relative_to(root)}") for it in (ROOT, root))
        if was.exists():
            was.rename(now)


def _leases(root, workspace):
    return root / "home/.rvce/leases" / hashlib.sha256(workspace.encode()).hexdigest()[:16]


def files(root):
    return [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]


def edit(path, change):
    """Put a text file through `change`; of a journal, each record's line but not its blob."""
    before = path.read_bytes()
    if before.startswith(b"rvce-journal "):
        after = _edit_journal(before, change)
    else:
        after = before if b"\0" in before else change(before)
    if after != before:
        path.write_bytes(after)


def _edit_journal(data, change):
    header, _, rest = data.partition(b"\n")
    edited = header + b"\n"
    while rest:
        found = _LINE.match(rest.removeprefix(header + b"\n"))  # rival writers may both add one
        end = found.end() + int(found[3])
        blob, rest = found.string[found.end() : end], found.string[end:]
        assert zlib.crc32(found[2] + blob) == int(found[1], 16)
        record = change(found[2]) + blob
        edited += b"%08x %s" % (zlib.crc32(record), record)
    return edited


def _moved(text, root, host):
    return text.replace(ROOT.encode(), bytes(root)).replace(HOST.encode(), host.encode())
