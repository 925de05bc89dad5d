"""Further connections, with a real sshd and real TCP over a link that loses packets."""

import contextlib
import random
import shutil
import subprocess
import time

import pytest

from rvce.core.model.remote import RemoteSettings
from rvce.link import transports
from tests.link.test_logins import KEY_AND_CODE, PASSWORDS, replace_key, start_ssh_agent
from tests.support import wait_until
from tests.support.packets import PATHS, PacketRig, Path
from tests.support.site import GATE
from tests.support.visitor import VisitedRig

LOSSY = Path(20_000, 20_000, 80, loss=0.05)
CLEAN = Path(2000, 2000, 80)
CONTENT = random.Random(1).randbytes(6_000_000)
# By now a transfer under loss has long had its second connection.
PLENTY = 1_000_000


class LossySite(PacketRig):
    def describe(self, then="", fetch="out", **remote):
        lines = "".join(f"{key} = {value}\n" for key, value in remote.items())
        (self.work / "job.desc").write_text(
            f"[remote]\nhost = far\ndir = w\nbackend = builtin\n{lines}"
            f"[send]\nsrc\n[run]\necho ran >> ~/runs; cp -r ~/made/. out\n{then}\n"
            f"[fetch]\n{fetch}\n"
        )

    @contextlib.contextmanager
    def transfer(self, path=LOSSY, upward=False, size=5_000_000):
        """A run, during its long transfer. The link then opens, and the bytes must be right."""
        name = f"{self.logins}-{self.link.total}"
        (self.work / "src" if upward else self.far_home / "made").joinpath(name).write_bytes(
            content := name.encode() + CONTENT[:size]
        )
        self.link.profile = path
        self.log = self.root / f"log-{name}"
        self.log.touch()
        command = self.start(f"RVCE_LOG={self.log} exec rvce run")
        try:
            yield command
        finally:
            self.link.profile = PATHS["open"]
            self.said = command.communicate()[1]
        assert command.returncode == 0, self.said
        arrived = self.far_home / "w/src" if upward else self.work / "out"
        assert (arrived / name).read_bytes() == content
        for folder in (self.far_home / "made", self.far_home / "w/out", self.work / "out"):
            (folder / name).unlink(missing_ok=True)

    def carry(self, size):
        goal = self.link.total + size
        wait_until(lambda: self.link.total > goal, timeout=120)

    def await_log(self, words):
        wait_until(lambda: words in self.log.read_text(), timeout=150)


@pytest.fixture
def far(installed_agents):
    with LossySite() as site:
        shutil.copytree(installed_agents, site.far_home / ".rvce" / "agent")
        for folder in (site.work / "src", site.far_home / "made"):
            folder.mkdir()
        site.describe()
        assert site.measure("rvce run").code == 0
        yield site


@pytest.mark.parametrize(("transport", "upward"), [("paramiko", False), ("openssh", True)])
def test_loss_brings_further_logins_which_close_afterwards(far, transport, upward):
    far.measure("rvce disconnect")
    far.describe(transport=transport, connections=3)
    with far.transfer(upward=upward):
        far.await_log("connection 3 has joined")
        far.carry(500_000)
    assert far.logins == 1 + 3
    wait_until(lambda: len(far.link.established()) == 1)
    assert far.measure("rvce run").code == 0
    assert far.logins == 1 + 3


@pytest.mark.parametrize("then", ["", GATE], ids=["end", "live"])
def test_live_results_get_them_though_they_are_queued_a_little_at_a_time(far, then):
    far.describe(then, "out live=yes")
    with far.transfer():
        far.carry(PLENTY)
        far.far_home.joinpath("gate").touch()
        assert far.logins > 1


def test_a_clean_link_has_one(far):
    with far.transfer(CLEAN):
        far.carry(2_500_000)
    assert far.logins == 1


def test_connections_1_means_one(far):
    far.describe(connections=1)
    with far.transfer():
        far.carry(PLENTY)
    assert far.logins == 1


def test_cutting_any_of_them_loses_nothing(far):
    (first,) = far.link.established()
    with far.transfer():
        far.await_log("connection 3 has joined")
        far.link.cut(next(end for end in far.link.established() if end != first))
        far.carry(300_000)
        far.link.cut(first)
        far.await_log("reconnecting")
    assert (far.far_home / "runs").read_text() == "ran\n" * 2


def test_bandwidth_caps_their_sum(far):
    far.describe(bandwidth="400kB/s")
    with far.transfer(size=6_000_000):
        far.await_log("connection 3 has joined")
        far.link.profile = PATHS["open"]
        far.carry(1_500_000)  # what was waiting
        before, began = far.link.down, time.monotonic()
        far.carry(1_500_000)
        assert far.link.down - before < 1.15 * 400e3 * (time.monotonic() - began + 0.5)


def test_a_host_that_refuses_is_not_asked_again(far):
    (far.home / ".ssh/id_ed25519.pub").write_text("")
    with far.transfer():
        far.await_log("will not be asked again")
    with far.transfer():
        far.await_log("refused further connections before")
    assert far.sshd_log.count("authenticating user") == 1
    assert "refused" not in far.said


def test_a_host_that_hangs_up_is_left_alone_for_a_while(far):
    far.stop_sshd()
    with far.transfer():
        far.await_log("will not be asked again")
    (marker,) = far.root.glob("tmp/rvce-*/refused-*")
    assert float(marker.read_text().split()[1]) > time.time() + 3000


def test_a_login_that_lands_on_another_node_is_dropped(far):
    """The other node is the same sshd, with a python3 that sees a /tmp of its own."""
    VisitedRig.script(
        far.root / "node/python3",
        'exec unshare -m sh -c \'mount -t tmpfs none /tmp; exec python3 "$@"\' sh "$@"',
    )
    config = f"SetEnv HOME={far.far_home} PATH={far.root}/node:/usr/bin:/bin RIG={far.root}"
    far.restart_sshd(config, ("ip", "netns", "exec", far.link.far))
    with far.transfer():
        far.await_log("will not be asked again")
    assert far.logins == 1
    assert "has joined" not in far.log.read_text()


def test_none_follows_a_prompt(far):
    far.measure("rvce disconnect")
    key = far.home / ".ssh/id_ed25519"
    subprocess.run(["ssh-keygen", "-qp", "-N", "sesame", "-f", key], check=True)
    askpass = VisitedRig.script(far.root / "askpass", "echo sesame")
    far.env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    with far.transfer():
        far.carry(PLENTY)
    assert far.logins == 2
    assert far.log.read_text().count("connecting to") == 1


def test_ten_percent_loss_is_not_taken_for_a_dead_link(far):
    far.describe(connections=1)
    with far.transfer(Path(4000, 4000, 100, loss=0.1)):
        far.carry(500_000)
    assert "reconnecting" not in far.said


class Typist:
    def tell(self, text):
        pass

    def ask(self, prompt, *, secret):
        return "sesame"


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
@pytest.mark.parametrize("need", ["key", "agent", "passphrase", "password", "code", "push"])
def test_only_a_login_by_key_alone_may_be_repeated(inside, monkeypatch, transport, need):
    if need == "agent":
        start_ssh_agent(inside, inside.key)
        monkeypatch.setenv("SSH_AUTH_SOCK", inside.env["SSH_AUTH_SOCK"])
        inside.key.unlink()
    elif need == "passphrase":
        replace_key(inside, passphrase="sesame")
    elif need == "push":  # PAM asks nothing, as when it waits for a phone
        inside.serve_with_pam(KEY_AND_CODE, "")
    elif need != "key":
        inside.ask_for_secrets(PASSWORDS if need == "password" else KEY_AND_CODE, "sesame")
    settings = RemoteSettings("far", transport=transport)
    with contextlib.closing(transports.connect(settings, Typist())) as connection:
        assert transports.repeatable_by(connection) == transport * (need in ("key", "agent"))


def test_none_follows_a_touch(inside, monkeypatch):
    """No token is at hand, so the agent's signing is made as slow as a person."""
    import paramiko

    start_ssh_agent(inside, inside.key)
    monkeypatch.setenv("SSH_AUTH_SOCK", inside.env["SSH_AUTH_SOCK"])
    sign = paramiko.AgentKey.sign_ssh_data
    monkeypatch.setattr(paramiko.AgentKey, "sign_ssh_data", lambda *a: time.sleep(0.4) or sign(*a))
    with contextlib.closing(transports.connect(RemoteSettings("far"), Typist())) as connection:
        assert not transports.repeatable_by(connection)


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
@pytest.mark.parametrize("route", ["ProxyJump gate", "ProxyCommand ssh -W %h:%p gate"])
def test_a_proxy_counts_only_if_its_own_login_is_seen(inside, transport, route):
    gate = inside.ssh_config.read_text().replace("Host far", "Host gate")
    inside.configure(f"Host far\n  {route}\n{gate}")
    settings = RemoteSettings("far", transport=transport)
    with contextlib.closing(transports.connect(settings, Typist())) as connection:
        is_seen = transport == "paramiko" and "Jump" in route
        assert bool(transports.repeatable_by(connection)) == is_seen
