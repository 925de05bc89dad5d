"""A sample is a tar of one user's machine: `home/`, and a project folder for each situation.

Stored state names its own place and host, so both are replaced on the way in and out. That is done
here, on the bytes, so that nothing passes through the encoder of the release under test.
"""

import re
import socket
import tarfile
import zlib

ROOT = "/tmp/rvce-sample"
HOST = "sample-host"

_LINE = re.compile(rb"([0-9a-f]{8}) ([a-z-]+ (\d+) \{.*\n)")


def unpack(sample, root):
    """As if it had been written under `root`, on this host, before a reboot."""
    with tarfile.open(sample) as tar:
        tar.extractall(root, **({"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}))
    host = socket.gethostname()
    for path in files(root):
        if path.parent.name != "audit":  # its digests cover the host's name
            edit(path, lambda text: _moved(text, root, host))
    for path in sorted(root.rglob(f"*{HOST}*"), reverse=True):
        path.rename(path.with_name(path.name.replace(HOST, host)))


def files(root):
    return [path for path in root.rglob("*") if path.is_file()]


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
