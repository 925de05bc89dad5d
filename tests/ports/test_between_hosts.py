"""Hosts that share a home but not a loopback: network namespaces, joined only to each other."""

import os
import signal
import socket
import subprocess

import pytest

from tests.support import need, skip, wait_until
from tests.support.ports import Running, call, echoes, free_port, serve

NODE, LOGIN = "10.9.0.1", "10.9.0.2"


def host(box, name):
    """A command prefix that leads to a new host."""
    script = f"hostname {name} && ip link set lo up && echo up && exec sleep 600"
    holder = subprocess.Popen(
        ["unshare", "-n", "-u", "sh", "-c", script], env=box.env, stdout=subprocess.PIPE
    )
    with holder.stdout:
        if not holder.stdout.readline():
            skip("needs the right to make a network namespace")
    return ["nsenter", "-n", "-u", "-t", str(holder.pid)]


@pytest.fixture
def hosts(box):
    """The login host does not know the node's name."""
    need("unshare", "nsenter", "ip", "hostname")
    node, login = host(box, "node"), host(box, LOGIN)
    wire = f"ip link add name wire type veth peer name wire netns {login[-1]}"
    subprocess.run([*node, *wire.split()], check=True)
    for prefix, address in ((node, NODE), (login, LOGIN)):
        up = f"ip addr add {address}/24 dev wire && ip link set wire up"
        subprocess.run([*prefix, "sh", "-c", up], check=True)
    return node, login


def describe(box, prefix, rest=""):
    remote = f"host = far\nbackend = builtin\ntransport = command\ncommand = {' '.join(prefix)}"
    box.describe(f"[remote]\n{remote}\nkeep-link = no\n{rest}")


def test_a_nodes_loopback_is_reached_from_the_login_host_under_the_same_number(box, hosts):
    (node, login), port = hosts, free_port()
    describe(box, node, f"[run]\n{serve(port=port)}")
    box.rvce("run", "--detach")
    describe(box, login)
    wait_until((box.home / "port").exists)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    Running(box.start("forward", "-f", "job.desc", 1, port)).says("connected to node")
    assert echoes(call(port, "echo"))
    assert not list(box.home.glob(".rvce/jobs/1/*/*/relay.back"))


def test_a_relay_that_cannot_be_called_calls_back(box, hosts):
    """It listens only on its loopback, since its first agent was on its own host."""
    (node, login), port = hosts, free_port()
    way = box.write("way", f'exec {" ".join(node)} "$@"')
    describe(box, ["sh", str(way)])
    box.start("exec", "--", "sh", "-c", serve(port=port))
    forward = Running(box.start("forward", port)).says("connected to node")
    end = call(port, "echo")
    assert echoes(end)
    way.write_text(f'exec {" ".join(login)} "$@"')
    for pid, command in box.processes().items():
        if "rvce_server.agent.main" in command:
            os.kill(pid, signal.SIGKILL)
    forward.says("reconnecting")
    assert echoes(end)
    assert list(box.home.glob(".rvce/relays/*.back"))
