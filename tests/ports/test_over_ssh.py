"""Forwarding over a real sshd, behind a link that is cut."""

import random

import pytest

from tests.support import wait_until
from tests.support.ports import (
    RELAY,
    SERVER,
    Running,
    call,
    echo_all,
    echoes,
    free_port,
    number_in,
    read_all,
    serve,
)
from tests.support.visitor import VisitedRig

KEY_AND_CODE = "AuthenticationMethods publickey,keyboard-interactive"


@pytest.fixture
def rig():
    with VisitedRig() as rig:
        yield rig


def forward_from_login_host(rig):
    rig.start(f"exec {SERVER} 127.0.0.1 {rig.far_home}/port")
    local, far = free_port(), number_in(rig.far_home / "port")
    return Running(rig.start(f"exec rvce forward {local}:{far}")).says("connected to"), local


def test_a_connection_is_compressed_and_survives_cuts(rig):
    rig.describe(retry_for="1m")
    forward, local = forward_from_login_host(rig)
    idle = call(local, "echo")
    assert echoes(idle)

    before = rig.link.total
    text = read_all(call(local, "text 100000"))
    assert text.endswith(b"step 99999 of many\n")
    assert rig.link.total - before < len(text) / 5
    before = rig.link.total
    assert all(echoes(idle, b"k") for _ in range(50))
    assert rig.link.total - before < 50 * 200
    assert rig.logins == 1

    rig.link.cut_every = 700_000
    data = random.Random(1).randbytes(1_500_000)
    assert echo_all(call(local, "echo"), data) == data
    assert rig.logins >= 5
    rig.link.cut_every = None
    assert echoes(idle)

    forward.process.terminate()
    forward.ends()
    wait_until(lambda: not rig.running(RELAY))
    assert not list(rig.far_home.glob(".rvce/relays/????????????????"))


def test_when_the_link_stays_down_both_sockets_are_reset_and_the_relay_ends(rig):
    rig.describe(retry_for="1s")
    forward, local = forward_from_login_host(rig)
    end = call(local, "echo")
    assert echoes(end)
    rig.link.refuse = True
    rig.link.cut()
    with pytest.raises(ConnectionResetError):
        read_all(end)
    assert forward.ends() == 75
    wait_until(lambda: not rig.running(RELAY))
    wait_until((rig.far_home / "port.reset").exists)


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_with_no_kept_connection_a_run_and_its_ports_need_one_code_a_link(rig, transport):
    attempts = rig.ask_for_secrets(KEY_AND_CODE, "1", "2")
    askpass = rig.script(rig.root / "askpass", f"echo $(($(wc -l < {attempts}) + 1))")
    rig.env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    rig.describe(keep_link="no", retry_for="1m", transport=transport)
    far, local = free_port(), free_port()
    with open(rig.work / "job.desc", "a") as description:
        description.write(f"[job]\nports = {local}:{far}\n[run]\n{serve(port=far)}\n")
    run = Running(rig.start("exec rvce run")).says("forwarding")
    end = call(local, "echo")
    assert echoes(end)
    assert attempts.read_text().split() == ["[1]"]
    rig.link.cut()
    assert echoes(end)
    assert read_all(call(local, "last 3")) == bytes(3)
    assert run.ends() == 0
    assert attempts.read_text().split() == ["[1]", "[2]"]
