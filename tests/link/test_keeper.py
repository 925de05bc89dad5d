"""The kept connection."""

import os
import shutil
import signal
import stat
import threading

import pytest

import rvce
from rvce.client.remote.session import Session
from rvce.core.messages.probe import Echo
from rvce.core.model.remote import RemoteSettings
from rvce.core.wire.channel import Done
from rvce.link import connect
from rvce.link.keeper.pool import Login
from tests.support import wait_until
from tests.support.rig import Rig


def borrow(transport="auto"):
    return connect.open_agent(RemoteSettings("far", transport=transport), print, lambda: None)


def test_a_second_command_reuses_connection_and_agent(either):
    either.rvce()
    agents = either.agents()
    either.env["PYTHONPROFILEIMPORTTIME"] = "1"
    either.script(either.root / "bin" / "ssh", "exit 1")
    cost = either.rvce()
    assert (cost.connections, either.agents()) == (0, agents)
    assert cost.bytes < 600
    assert "rvce.link.keeper.client" in cost.err
    assert "paramiko" not in cost.err


def test_an_upgrade_is_not_packed_by_a_keeper_of_the_code_before(site):
    package = shutil.copytree(rvce.__path__[0], site.root / "lib" / "rvce")
    site.env["PYTHONPATH"] = str(package.parent)
    site.rvce()
    (package / "core" / "added.py").touch()
    with (package / "core" / "messages" / "parts.py").open("a") as file:
        file.write('PARTS["added"] = ("rvce.core.added",)\n')
    site.rvce()
    bases = list(site.far_home.glob(".rvce/agent/*/parts/base"))
    assert len(bases) == 2 and not any("added.py" in base.read_text() for base in bases)


def test_disconnect(either):
    assert "no connection" in either.rvce("disconnect").err
    either.rvce()
    assert "disconnected from far" in either.rvce("disconnect").err
    wait_until(lambda: not either.processes())
    assert not [path for path in (either.root / "tmp").rglob("*") if path.is_socket()]
    assert either.rvce().connections == 1
    assert "disconnected from far" in either.measure("cd /; rvce disconnect --all").err


def test_dropping_a_line_waits_for_the_close_that_another_thread_began():
    """The keeper exits next, and would leave the sockets of a half-closed connection behind."""
    may_finish, steps = threading.Event(), []

    class SlowToClose:
        def close(self):
            steps.append("closing")
            may_finish.wait(60)
            steps.append("closed")

    line = Login(SlowToClose())
    threading.Thread(target=line.retire).start()
    wait_until(lambda: steps)
    threading.Timer(0.1, may_finish.set).start()
    line.drop()
    assert steps == ["closing", "closed"]


def test_keep_link_no_keeps_nothing(either):
    either.describe(keep_link="no")
    either.rvce()
    assert not either.keepers()
    wait_until(lambda: not either.processes())


def test_the_keeper_leaves_when_its_time_is_up(either):
    either.describe(keep_link="1s")
    either.rvce()
    wait_until(lambda: not either.processes())


def test_commands_that_start_together_share_one_login(site):
    site.at_once(4)
    assert site.link.connections == len(site.keepers()) == 1
    wait_until(lambda: len(site.agents()) == 1)


@pytest.mark.parametrize("victim", ["link", "agents", "keepers"])
def test_what_has_died_is_replaced(either, victim):
    either.describe(retry_for="1m")
    either.rvce()
    keepers = either.keepers()
    if victim == "link":
        either.link.cut()
    else:
        for pid in getattr(either, victim)():
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not either.agents())
    if victim == "keepers":
        wait_until(lambda: not either.processes())
    assert either.rvce().connections == (victim != "agents")
    assert (either.keepers() == keepers) == (victim != "keepers")


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_abandoning_frees_a_stuck_writer_and_drops_the_connection(inside, transport):
    stream = borrow(transport)
    inside.link.blackhole()
    failed = threading.Event()

    def flood():
        with pytest.raises(OSError):
            stream.write(bytes(64 << 20))
        failed.set()

    threading.Thread(target=flood, daemon=True).start()
    assert not failed.wait(0.3)
    stream.abandon()
    assert failed.wait(60)
    borrow(transport).release()
    assert inside.link.connections == 2


def test_an_agent_is_lent_again_only_after_a_clean_goodbye(inside):
    stream = borrow()
    used = inside.agents()
    stream.write(b"half a")
    stream.close()
    wait_until(lambda: inside.agents() and not inside.agents() & used)
    with Session(RemoteSettings("far")) as session:
        session.call(Echo(), Done)
        assert session.reconnects == 0
    assert inside.link.connections == 1


def test_a_host_that_allows_one_session_a_connection(inside):
    inside.restart_sshd("MaxSessions 1")
    with Session(RemoteSettings("far")) as first, Session(RemoteSettings("far")) as second:
        for session in (first, second, first, second):
            session.call(Echo(), Done)
        assert first.reconnects == second.reconnects == 0


def test_bulk_data_passes_whole_with_little_overhead(inside):
    with Session(RemoteSettings("far")) as session:
        session.call(Echo(), Done)

        def exchange(channel):
            channel.send(Echo(sent=32 << 20, wanted=1 << 20))
            channel.send_data(bytes(32 << 20))
            channel.skip_data(1 << 20)
            channel.receive(Done)

        before = inside.link.total
        session.converse(exchange)
    assert 1 < (inside.link.total - before) / (33 << 20) < 1.003


def test_an_alias_that_now_means_another_host_is_followed(site):
    site.rvce()
    site.configure("# a change that alters nothing")
    assert site.rvce().connections == 0
    with Rig() as other:
        site.ssh_config.write_text(other.ssh_config.read_text())
        site.rvce()
        assert other.link.connections == 1
        wait_until(lambda: not site.agents())


def test_sockets_are_private_and_a_shared_folder_is_not_used(site):
    site.rvce()
    (folder,) = (site.root / "tmp").iterdir()
    (socket,) = (path for path in folder.iterdir() if path.is_socket())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, socket)] == [0o700, 0o600]
    folder.chmod(0o777)
    cost = site.rvce()
    assert "cannot be kept" in cost.err
    assert cost.connections == 1
