"""`rvce forward` and `ports`, on every back end."""

import contextlib
import hashlib
import json
import os
import random
import signal
import socket
import sys

import httpx
import pytest
import websocket

from rvce_server.ports import access
from tests.support import cluster, wait_until
from tests.support.ports import (
    RELAY,
    Running,
    call,
    echo_all,
    echoes,
    free_port,
    number_in,
    read_all,
    serve,
)
from tests.support.site import Site


@pytest.fixture(scope="module")
def slurm():
    with cluster.start("slurm", nodes=2) as sandbox:
        yield sandbox


@pytest.fixture
def site(request, box):
    name = getattr(request, "param", "builtin")
    with contextlib.ExitStack() as stack:
        if name == "slurm":
            name = stack.enter_context(cluster.joined(box, request.getfixturevalue("slurm")))
        elif name != "builtin":
            name = stack.enter_context(
                cluster.joined(box, stack.enter_context(cluster.start(name)))
            )
        yield Site(box, name)


def start(site, *words):
    return Running(site.box.start(*words))


def forwarded(site, id):
    """The command that forwards the port of the job's program, and the local port."""
    local, far = free_port(), number_in(site.box.home / "port")
    return start(site, "forward", id, f"{local}:{far}").says("connected to"), local


@pytest.mark.parametrize("site", ["slurm", "openpbs"], indirect=True)
def test_a_port_on_the_nodes_ipv6_loopback_is_here_until_the_job_ends(site):
    id = site.submit(f"poll = 1s\n[run]\n{serve('::1')}")
    forward, local = forwarded(site, id)
    data = random.Random(1).randbytes(3 << 20)
    with call(local, "digest") as end:
        assert echo_all(end, data) == hashlib.sha256(data).digest()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", local))
    site.rvce("cancel", id)
    assert forward.ends() == 0
    assert f"job {id} cancelled" in forward.said
    wait_until(lambda: not site.alive(RELAY))


def test_in_an_allocation_with_slow_readers_resets_strangers_signals_and_crowds(site):
    id = site.rvce("alloc").stdout.strip()
    start(site, "exec", id, "--", "sh", "-c", serve())
    forward, local = forwarded(site, id)
    home = site.box.home

    stalled = call(local, "flood")
    sent = number_in(home / "port.sent")
    assert sent < 30 << 20  # a window, and the kernel's buffers
    steady = call(local, "echo")
    assert echoes(steady)
    assert len(read_all(stalled)) == sent

    with call(local, "abort") as end, pytest.raises(ConnectionResetError):
        assert end.recv(4) == b"half"
        end.sendall(b"!")
        end.recv(1)

    (file,) = home.glob(".rvce/jobs/*/attempt-1/exec-*/relay")
    assert file.stat().st_mode & 0o077 == 0
    with socket.create_connection(("127.0.0.1", access.read(file).port)) as stranger:
        stranger.sendall(os.urandom(64))
        assert len(read_all(stranger)) == 64  # a challenge and a proof, and no greeting

    crowd = [call(local, "echo") for _ in range(50)]
    assert [echo_all(end, b"%d" % n) for n, end in enumerate(crowd)] == [
        b"%d" % n for n in range(50)
    ]

    (relay,) = site.alive(RELAY)
    os.kill(relay, signal.SIGUSR1)
    assert echoes(steady)
    os.kill(relay, signal.SIGKILL)
    with pytest.raises(ConnectionResetError):
        read_all(steady)

    last = call(local, "echo")
    assert echoes(last)
    (home / "port.reset").unlink()
    forward.process.terminate()
    assert forward.ends() == 143
    with pytest.raises(ConnectionResetError):
        read_all(last)
    site.await_file("port.reset")
    wait_until(lambda: not site.alive(RELAY))
    assert site.job(id)["state"] == "running"


def test_it_waits_for_a_held_task_and_tells_of_a_port_with_no_program(site):
    far, silent, local, other = (free_port() for _ in range(4))
    id = site.submit(f"[job]\narray = 3-4\nhold = yes\n[run]\n{serve(port=far)}")
    assert "name one task" in site.rvce("forward", id, f"{local}:{far}", code=125).stderr
    forward = start(site, "forward", f"local:{id}_4", f"{local}:{far}", f"{other}:{silent}")
    forward.says(f"waiting for it to run: task {id}_4 held")
    early, vain = call(local, "echo"), call(other, "echo")
    site.rvce("job", "release", f"{id}_4")
    assert echoes(early)
    with pytest.raises(ConnectionResetError):
        read_all(vain)
    forward.says(f"cannot connect to port {silent} of job {id}_4: nothing is listening")
    forward.process.kill()
    with pytest.raises(ConnectionResetError):
        read_all(early)


def test_run_forwards_while_it_follows_and_a_jobs_last_bytes_arrive(site):
    far, local, own = free_port(), free_port(), free_port()
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        ports = f"{local}:{far}, {taken}:{far}, {own}"
        site.describe(f"[job]\nports = {ports}\n[run]\n{serve(port=far)}")
        run = start(site, "run").says(f"forwarding 127.0.0.1:{local} to port {far} of job 1")
    assert f"warning: port {taken} is in use here" in run.said
    assert f"job 1 is on this machine, so use 127.0.0.1:{own} itself" in run.said
    socket.create_server(("127.0.0.1", own)).close()
    assert not site.alive(RELAY)
    assert echoes(call(local, "echo"))
    run.process.kill()
    resume = start(site, "resume").says(f"forwarding 127.0.0.1:{local}")
    assert read_all(call(local, "last 1000000")) == bytes(1_000_000)
    assert resume.ends() == 0


def test_what_cannot_be_forwarded_is_said(site):
    site.run("[run]\ntrue")
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken, free = other.getsockname()[1], free_port()
        for words, code, text in [
            ("0", 2, "is not a port"),
            ("1 80:70000", 2, "is not a port"),
            ("1_2", 2, "give a port"),
            ("1.2 8888", 2, "is a step"),
            ("9000:1 9000:2", 2, "cannot lead to both"),
            (f"{taken}:80", 125, f"port {taken} is in use"),
            (f"1 {free}", 125, "job 1 has ended"),
            (f"6006 {free}", 125, "write it 6006:6006"),
            (f"{taken}", 0, "is on this machine"),
        ]:
            assert text in site.rvce("forward", *words.split(), code=code).stderr


def test_ports_in_a_description(site):
    site.describe("[job]\nports = 6006, 9000 : 8888\n[run]\ntrue")
    assert site.json("check")["job"]["ports"] == [
        {"local": 6006, "port": 6006},
        {"local": 9000, "port": 8888},
    ]
    site.describe("[job]\nports = web\n[run]\ntrue")
    assert "job.desc:4" in site.rvce("check", code=2).stderr


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_retry_on_another_node_resets_what_was_open_and_is_followed(site, slurm):
    far, local = free_port(), free_port()
    job = "poll = 1s\n[job]\nretries = 1\nretry-delay = 0s"
    id = site.submit(f"{job}\n[run]\n{serve(port=far)}")
    start(site, "forward", id, f"{local}:{far}").says("connected to")
    first, before = read_all(call(local, "node")).decode(), call(local, "echo")
    assert echoes(before)
    (relay,) = (pid for pid in site.alive(RELAY) if "slurm.step" not in site.box.processes()[pid])
    os.kill(relay, signal.SIGSTOP)  # a node that dies closes nothing
    slurm.kill_node(first, tell=True)
    with pytest.raises(ConnectionResetError):
        read_all(before)
    assert {first, read_all(call(local, "node")).decode()} == {"n1", "n2"}


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_jupyter_on_a_slurm_node_runs_a_cell(site):
    far, local = free_port(), free_port()
    options = f"--allow-root --ip=127.0.0.1 --port={far} --IdentityProvider.token=secret"
    site.describe(f"""
        [job]
        ports = {local}:{far}
        [run]
        PATH={os.path.dirname(sys.executable)}:$PATH jupyter-server {options}
    """)
    run = start(site, "run").says("is running at")
    headers = {"Authorization": "token secret"}
    api = f"127.0.0.1:{local}/api"
    with httpx.Client(headers=headers, timeout=60, trust_env=False) as client:
        kernel = client.post(f"http://{api}/kernels").json()["id"]
        with contextlib.closing(
            websocket.create_connection(
                f"ws://{api}/kernels/{kernel}/channels",
                header=headers,
                socket=socket.create_connection(("127.0.0.1", local), timeout=60),
            )
        ) as channels:
            header = {"msg_id": "1", "msg_type": "execute_request", "version": "5.3"}
            content = {"code": "import os; os.environ['SLURM_JOB_ID'].isdigit()", "silent": False}
            request = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
            channels.send(json.dumps(request | {"channel": "shell"}))
            while (reply := json.loads(channels.recv()))["msg_type"] != "execute_result":
                assert reply["msg_type"] != "error", reply
        assert reply["content"]["data"] == {"text/plain": "True"}
        assert client.post(f"http://{api}/shutdown").status_code == 200
    assert run.ends() == 0
