"""Race rvce against rsync + ssh: the same work, the same sshd, the same slow link.

Each lap is one whole send, run, fetch cycle, and counts only if both ends then hold the right
files. Needs rsync, git, OpenSSH's client and server, pip (for the source tree) and root (for
`lossy`, which runs over real TCP between two network namespaces).

    python -m benchmarks.race                                    everything
    python -m benchmarks.race source --peers rvce tuned          one course, two peers
    python -m benchmarks.race source --tree NAME==1.0 NAME==1.1  another wheel's files as the tree
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workloads
from tests.support.link import PROFILES
from tests.support.packets import PATHS, PacketRig
from tests.support.rig import HOST, Rig

JOB = "mkdir -p out && cp -r ~/made/. out/ && cat ~/lap > out/lap"
REMOTE = f"[remote]\nhost = {HOST}\ndir = w\nbackend = builtin\n"
DESCRIPTION = f"{REMOTE}[send]\nsrc\n[run]\n{JOB}\n[fetch]\nout\n"
SHARED_SSH = "ssh -o ControlMaster=auto -o ControlPath=$RIG/master -o ControlPersist=600"

# The tuned peer's bytes and seconds, divided by rvce's, must be at least these.
TARGETS = {
    "first send": (1 / 1.06, 1.25),  # 5% for an agent of 80 kB, and 1% as it may be 90 kB
    "nothing changed": (15, 8),
    "one line": (15, 13),
    "one line, cold": (4, 2.5),
    "folder renamed": (100, 10),
    "all files touched": (50, 8),
    "next release": (3.5, 3),
    "back to the earlier branch": (25, 8),
    "5 files renamed and edited": (10, 6),
    "float32 field": (1.25, 1.9),
    "its next frame, a new file": (1.35, 2),
    "float32 weights, next epoch": (1.4, 1.8),
    "bfloat16 weights, next epoch": (2.6, 3.5),
    "gzipped table, 1% of rows": (30, 8),
    "a new table of numbers": (1.45, 1.9),
    "6 MB up, 2% loss, 600 ms": (1 / 1.1, 3),
    "10 MB down, 2% loss, 600 ms": (1 / 1.1, 3),
    "5 MB down, 5% loss, 150 ms": (1 / 1.1, 3),
    "64 MiB input, 10 inserts": (30, 4),
    "8 MB result, 1% of rows": (30, 10),
    "2+2 MB, cut every 200 kB": (1.2, 1.5),
    "512 MiB, open link": (1, 1 / 2.5),
    "100k files, open link": (1, 1 / 1.5),
    "100k files, unchanged": (500, 4),
}


@dataclass(frozen=True)
class Peer:
    cycle: str
    hang_up: str


def rsync_peer(ssh: str, options: str, hang_up: str) -> Peer:
    rsync = f'rsync -e "{ssh}" -az --partial {options}'
    commands = (
        f"{rsync} src {HOST}:w/",
        f"{ssh} {HOST} 'cd w && {JOB}'",
        f"{rsync} {HOST}:w/out .",
    )
    return Peer("; ".join(f"until {command}; do :; done" for command in commands), hang_up)


PEERS = {
    "rvce": Peer("rvce run job.desc", "rvce disconnect"),
    # What a careful expert sets up for a slow link.
    "tuned": rsync_peer(
        SHARED_SSH, "--zc=zstd --zl=$LEVEL --fuzzy --delete-after", f"{SHARED_SSH} -O exit {HOST}"
    ),
    # What most people type.
    "plain": rsync_peer("ssh", "--delete", "true"),
    # The strongest peer for source trees. It cannot resume, and fetches results whole.
    "git": Peer(
        "[ -d .git ] || { git init -q -b main . && git init -q -b main $RIG/far/w"
        " && git -C $RIG/far/w config receive.denyCurrentBranch updateInstead; }; git add -A src"
        " && git -c user.name=race -c user.email=race@example.org commit -q --allow-empty -m lap"
        f' && GIT_SSH_VARIANT=ssh GIT_SSH_COMMAND="{SHARED_SSH}"'
        f" git -c pack.compression=9 push -q {HOST}:w main"
        f" && {SHARED_SSH} {HOST} 'cd w && {JOB} && tar cz out' | tar xz",
        f"{SHARED_SSH} -O exit {HOST}",
    ),
}


@dataclass(frozen=True)
class Lap:
    name: str | None  # None: set-up, not reported
    link: str = "satellite"
    cold: bool = False
    cut_every: int | None = None


def source(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    src = rig.work / "src"
    old, new = (wheel_files(requirement) for requirement in options.tree)
    lay_out(src, old)
    yield Lap("first send", cold=True)
    yield Lap("nothing changed")
    modules = sorted(src.rglob("*.py"), key=lambda path: (path.stat().st_size, path))
    for name, path, cold in (
        ("one line", modules[-20], False),
        ("one line, cold", modules[-21], True),
    ):
        lines = path.read_bytes().splitlines(keepends=True)
        lines.insert(len(lines) // 2, b"# an edit, as a person makes between two runs\n")
        path.write_bytes(b"".join(lines))
        yield Lap(name, cold=cold)
    folders = [path for path in src.glob("*/*") if path.is_dir()]
    largest = max(folders, key=lambda path: (len(list(path.rglob("*"))), path))
    moved = largest.rename(largest.with_name("moved"))
    yield Lap("folder renamed")
    moved.rename(largest)
    yield Lap(None, "open")
    for path in src.rglob("*"):
        os.utime(path)
    yield Lap("all files touched")
    lay_out(src, new)
    yield Lap("next release")


def history(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    old, new = (wheel_files(requirement) for requirement in options.tree)
    for files in (old, new):
        lay_out(rig.work / "src", files)
        yield Lap(None, "open")
        time.sleep(1.1)  # or rsync misses a file of the same size, written in the same second
    lay_out(rig.work / "src", old)
    yield Lap("back to the earlier branch")
    modules = (rig.work / "src").rglob("*.py")
    for path in sorted(modules, key=lambda path: (path.stat().st_size, path))[-5:]:
        path.with_stem(path.stem + "_v2").write_bytes(path.read_bytes() + b"# second version\n")
        path.unlink()
    yield Lap("5 files renamed and edited")


def data(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    rng = random.Random(options.seed)
    big, table = rig.work / "src" / "mesh.bin", rig.far_home / "made" / "table.csv"
    content = bytearray(rng.randbytes(64 << 20))
    big.write_bytes(content)
    yield Lap(None, "open")
    for _ in range(10):
        at = rng.randrange(len(content))
        content[at:at] = rng.randbytes(100)
    big.write_bytes(content)
    yield Lap("64 MiB input, 10 inserts")

    def row(number: int) -> str:
        return f"{number},{rng.gauss(0, 1):.6f},{rng.gauss(20, 5):.4f},{rng.randrange(1000)}\n"

    rows = [row(number) for number in range(300_000)]
    table.write_text("".join(rows))
    yield Lap(None, "open")
    for number in rng.sample(range(len(rows)), len(rows) // 100):
        rows[number] = row(number)
    table.write_text("".join(rows))
    yield Lap("8 MB result, 1% of rows")


def flaky(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    rng = random.Random(options.seed)
    yield Lap(None, "open")
    (rig.work / "src" / "input.bin").write_bytes(rng.randbytes(2_000_000))
    (rig.far_home / "made" / "result.bin").write_bytes(rng.randbytes(2_000_000))
    yield Lap("2+2 MB, cut every 200 kB", "mobile", cold=True, cut_every=200_000)


def fast(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    rng = random.Random(options.seed)
    yield Lap(None, "open")
    big = rig.work / "src" / "input.bin"
    big.write_bytes(b"".join(rng.randbytes(1 << 20) for _ in range(512)))
    yield Lap("512 MiB, open link", "open")
    big.unlink()
    names = (f"{n // 5000}/{n // 50}/{n}.txt" for n in range(100_000))
    lay_out(rig.work / "src", {name: rng.randbytes(50).hex().encode() for name in names})
    yield Lap("100k files, open link", "open")
    yield Lap(None, "open")
    yield Lap("100k files, unchanged")


def results(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    def make(name: str, content: bytes) -> None:
        (rig.far_home / "made" / name).write_bytes(content)

    yield Lap(None, "open")
    first, second = workloads.fields(options.seed)
    make("field-0001.npy", first)
    yield Lap("float32 field")
    make("field-0002.npy", second)
    yield Lap("its next frame, a new file")
    weights, tables = workloads.checkpoints(options.seed), workloads.tables(options.seed)
    for name, lap, versions in (
        ("model.bin", "float32 weights, next epoch", [w.tobytes() for w in weights]),
        ("half.bin", "bfloat16 weights, next epoch", [workloads.as_bfloat16(w) for w in weights]),
        ("rows.csv.gz", "gzipped table, 1% of rows", [workloads.gzipped(t) for t in tables]),
    ):
        make(name, versions[0])
        yield Lap(None, "open")
        make(name, versions[1])
        yield Lap(lap)
    make("other.csv", workloads.tables(options.seed + 1)[0])
    yield Lap("a new table of numbers")


def lossy(rig: Rig, options: argparse.Namespace) -> Iterator[Lap]:
    rng = random.Random(options.seed)
    yield Lap(None, "open")
    (rig.work / "src" / "input.bin").write_bytes(rng.randbytes(6_000_000))
    yield Lap("6 MB up, 2% loss, 600 ms", "lossy satellite", cold=True)
    (rig.far_home / "made" / "a.bin").write_bytes(rng.randbytes(10_000_000))
    yield Lap("10 MB down, 2% loss, 600 ms", "lossy satellite", cold=True)
    (rig.far_home / "made" / "b.bin").write_bytes(rng.randbytes(5_000_000))
    yield Lap("5 MB down, 5% loss, 150 ms", "bad mobile", cold=True)


COURSES = {c.__name__: c for c in (source, history, data, results, flaky, fast, lossy)}


def race(course: str, peer: Peer, options: argparse.Namespace) -> Iterator[tuple[str, dict]]:
    links = PATHS if course == "lossy" else PROFILES
    with PacketRig(seed=options.seed) if course == "lossy" else Rig() as rig:
        (rig.work / "job.desc").write_text(DESCRIPTION)
        (rig.work / "src").mkdir()
        (rig.far_home / "made").mkdir()
        for number, lap in enumerate(COURSES[course](rig, options)):
            (rig.far_home / "lap").write_text("x" * (number + 1))
            if lap.cold:
                rig.measure(peer.hang_up)
            rig.link.profile, rig.link.cut_every = links[lap.link], lap.cut_every
            rig.env["LEVEL"] = "19" if lap.link == "satellite" else "3"
            cost = rig.measure(peer.cycle, options.timeout)
            made = digests(rig.far_home / "made") | {"lap": digest(rig.far_home / "lap")}
            sent = digests(rig.work / "src") == digests(rig.far_home / "w" / "src")
            if cost.code or not sent or digests(rig.work / "out") != made:
                why = f"exit {cost.code}: {cost.err.strip()[-200:]}" if cost.code else "wrong files"
                yield lap.name or "set-up", {"failed": why}
                return
            if lap.name:
                yield lap.name, {"bytes": cost.bytes, "seconds": round(cost.seconds, 2)}


def wheel_files(requirement: str) -> dict[str, bytes]:
    folder = Path(tempfile.gettempdir(), "race-wheels", requirement)
    if not any(folder.glob("*.whl")):
        download = ["download", "-q", "--no-deps", "--only-binary=:all:", "-d", folder, requirement]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        names = (n for n in wheel.namelist() if ".dist-info/" not in n and not n.endswith("/"))
        return {name: wheel.read(name) for name in names}


def lay_out(root: Path, files: dict[str, bytes]) -> None:
    """Make `root` hold exactly `files`, leaving the unchanged ones alone, as a checkout does."""
    for name in digests(root).keys() - files.keys():
        (root / name).unlink()
    for name, content in files.items():
        path = root / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def digests(root: Path) -> dict[str, bytes]:
    return {str(p.relative_to(root)): digest(p) for p in root.rglob("*") if p.is_file()}


def cell(result: dict | None) -> str:
    if not result or "failed" in result:
        return "failed" if result else "-"
    return f"{result['bytes']:,} B, {result['seconds']} s"


def verdicts(lap: str, by_peer: dict[str, dict]) -> list[str]:
    """How many times better rvce did than the tuned peer, in bytes and in time."""
    ours, theirs = by_peer.get("rvce", {}), by_peer.get("tuned", {})
    if "bytes" not in ours or "bytes" not in theirs:
        return ["-", "-"]
    ratios = (theirs[key] / ours[key] for key in ("bytes", "seconds"))
    return [
        f"{ratio:,.{2 if ratio < 10 else 0}f}x"
        + (f" ({target:.3g}x){' **missed**' * (ratio < target)}" if target else "")
        for ratio, target in zip(ratios, TARGETS.get(lap, (None, None)), strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("courses", nargs="*", help=" ".join(COURSES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["rvce", "tuned"])
    parser.add_argument("--tree", nargs=2, default=["networkx==3.2.1", "networkx==3.4.2"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one lap")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if unknown := set(options.courses) - COURSES.keys():
        parser.error(f"no such course: {', '.join(unknown)}")
    if "rvce" in options.peers and not shutil.which("rvce"):
        parser.error("rvce is not on PATH")

    results: dict[str, dict[str, dict]] = {}
    for course in options.courses or COURSES:
        for peer in options.peers:
            for lap, result in race(course, PEERS[peer], options):
                results.setdefault(lap, {})[peer] = result
                print(f"{peer}: {lap}: {result.get('failed') or cell(result)}", file=sys.stderr)
    judged = {"rvce", "tuned"} <= set(options.peers)
    columns = ["lap", *options.peers, *["bytes (target)", "speed (target)"] * judged]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for lap, by_peer in results.items():
        cells = [lap, *(cell(by_peer.get(peer)) for peer in options.peers)]
        print(f"| {' | '.join(cells + (verdicts(lap, by_peer) if judged else []))} |")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return any("failed" in result for by_peer in results.values() for result in by_peer.values())


if __name__ == "__main__":
    sys.exit(main())
