"""`rvce check`, the probe, and the warnings that rest on it."""

import dataclasses
import json
import os
import struct

import pytest

from rvce.client.check import pitfalls
from rvce.client.remote import probe
from rvce.core.messages.probe import Machine, Nodes
from rvce.core.model.remote import RemoteSettings
from tests.support import cluster, need
from tests.support.link import Profile
from tests.support.rig import HOST, Rig
from tests.support.slurm import Sandbox

BARE = Machine("far", "Linux", "", "x86_64", 4, 8 << 30, 0, 1 << 30, "3.9.0")
BARE = dataclasses.replace(BARE, programs=dict.fromkeys(pitfalls.PROGRAMS, False) | {"make": True})
CLUSTER = dataclasses.replace(
    BARE, programs={"sbatch": True}, scheduler="slurm", nodes=Nodes(2, 64, 32, 64 << 30, 2)
)


def elf(machine):
    return b"\x7fELF\2\1".ljust(18, b"\0") + struct.pack("<H", machine)


@pytest.fixture
def warn(read, folder, monkeypatch):
    """Machines that cannot be had here stand in as remembered facts."""

    def find(machine, text, **files):
        facts = machine and probe.Facts(0, machine, 0.1, 1e4, 1e4)
        monkeypatch.setattr(probe, "remembered", lambda *_: facts)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        listed = [(name, folder / name) for name in ("src/main.c", *files)]
        return pitfalls.warnings(read(f"[remote]\nhost = far\n{text}"), listed)

    return find


@pytest.mark.parametrize(
    ("machine", "text", "expected"),
    [
        (BARE, "[build]\nmake", "far has no C compiler ($CC)"),
        (BARE, "[build]\n$FC a.f90", "far has no Fortran compiler ($FC)"),
        (BARE, "[build]\ncd src && g++ a.cc", "far has no `g++`"),
        (BARE, "[job]\nparallel = mpi", "far has no `mpiexec`"),
        (BARE, "[job]\ncpus = 2\nranks = 4", "8 CPUs, but far has 4"),
        (BARE, "[job]\nmemory = 9G", "9.0 GiB of memory, but far has 8.0 GiB"),
        (BARE, "[job]\ndisk = 2G", "far has 1.0 GiB free"),
        (BARE, "[job]\ngpus = 1", "1 GPU, but far has none"),
        (BARE, "backend = slurm", "far has no `sbatch`"),
        (CLUSTER, "", "must say `backend = slurm`"),
        (CLUSTER, "backend = slurm\n[job]\ncpus = 48", "the largest node of far has 32"),
        (CLUSTER, "backend = slurm\n[job]\nnodes = 3", "3 nodes, but far has 2"),
    ],
)
def test_what_the_far_end_lacks(warn, machine, text, expected):
    (found,) = warn(machine, text)
    assert expected in found


@pytest.mark.parametrize(
    ("machine", "text"),
    [
        (None, "[build]\ngcc a.c\n[job]\ncpus = 999"),
        (BARE, "[setup]\nmodule load gcc\n[build]\ngcc a.c"),
        (BARE, "[run]\necho gcc  # or; gfortran a.f\n[job]\ncpus = 4"),
        (CLUSTER, "backend = slurm\n[job]\nranks = 64\nmemory = 60G\ngpus = 2"),
    ],
)
def test_no_false_alarms(warn, machine, text):
    assert warn(machine, text, ours=elf(62), script=b"#!/bin/sh\necho\r\n", notes=b"MZ") == []


def test_files_that_cannot_run_there(warn):
    windows = b"MZ".ljust(60, b"\0") + struct.pack("<I", 64) + b"PE\0\0"
    found = warn(BARE, "", a=elf(183), b=elf(183), c=b"\xcf\xfa\xed\xfe\x0c\0\0\1", d=windows)
    assert [text.partition(", but")[0] for text in found] == [
        "a, b: built for aarch64",
        "c: built for macOS on aarch64",
        "d: built for Windows",
    ]


def test_check_warns_of_crlf_and_changes_nothing(box):
    script = box.write("go.sh", b"#!/bin/sh\r\necho\r\n")
    box.describe("[remote]\nhost = far.invalid\n[send]\ngo.sh\n")
    err = box.rvce("check").stderr
    assert "go.sh: the `#!` line ends in CRLF" in err
    assert "job.desc is valid: 1 file (17 B) to send" in err
    assert script.read_bytes() == b"#!/bin/sh\r\necho\r\n"


def test_json_is_keyed_by_section_and_masks_secrets(box):
    box.describe("[params]\nn = 1\n[env]\nAPI_TOKEN = hush\n[job]\ncpus = ${n}\ntime = 2m\n")
    document = box.json("check", "--set", "n=3")
    assert (document["job"]["cpus"], document["job"]["time"], document["error"]) == (3, 120, None)
    assert (document["params"], document["env"]) == ({"n": "3"}, {"API_TOKEN": "***"})
    (mistake,) = box.json("check", "--set", "n=x", code=2)["error"]["mistakes"]
    assert (mistake["file"], mistake["line"], mistake["column"]) == ("job.desc", 6, 8)


def test_the_probe_is_remembered_for_checks_offline(box):
    need("cc", "mpiexec")
    architecture = os.uname().machine
    box.write("tool", elf(62 if architecture == "aarch64" else 183))
    box.describe("[remote]\nbandwidth = 800kbit\n[send]\ntool\n[job]\ncpus = 9999\n")
    assert box.json("check")["warnings"] == []

    report = box.rvce("check", "--remote").stdout
    assert f"Linux on {architecture}" in report and "$CC = cc " in report
    assert "MPI        none" not in report
    assert not box.workspace.exists()

    binary, cpus = box.json("check")["warnings"]
    assert "tool: built for" in binary and "9,999 CPUs" in cpus
    facts = probe.remembered(box.work, RemoteSettings())
    assert facts.round_trip > 0 and facts.rate > 0 and facts.rate_down > 0
    assert probe.remembered(box.work, RemoteSettings(host="another")) is None


def test_the_probe_over_ssh_times_the_link():
    with Rig() as rig:
        (rig.work / "job.desc").write_text(f"[remote]\nhost = {HOST}\nbackend = builtin\n")
        assert rig.measure("rvce check --remote").code == 0
        rig.link.profile = Profile(kbit=256, rtt_ms=200)
        cost = rig.measure("rvce check --remote --json")
    found = json.loads(cost.out)["probe"]
    # The margins are wide because a busy machine blurs the timing.
    assert 3_200 < found["rate_up"] < 320_000 and 3_200 < found["rate_down"] < 320_000
    assert found["round_trip"] >= 0.2
    assert cost.bytes < 250_000
    assert found["cpus"] == len(os.sched_getaffinity(0))


def test_on_slurm_a_job_is_held_against_the_nodes(box):
    box.describe("[remote]\nbackend = slurm\n[job]\nranks = 8\nmemory = 5G\n")
    with Sandbox(nodes=2) as slurm, cluster.joined(box, slurm):
        document = box.json("check", "--remote")
    nodes = {"count": 2, "all_cpus": 8, "cpus": 4, "memory": 4000 << 20, "gpus": 0}
    assert (document["probe"]["scheduler"], document["probe"]["nodes"]) == ("slurm", nodes)
    assert document["warnings"] == [
        "the job asks for 5.0 GiB of memory, but the largest node of local has 3.9 GiB"
    ]
