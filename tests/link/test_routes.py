"""ssh_config, proxies, and the choice of transport."""

import getpass
import socket
import sys
from pathlib import Path

import pytest

from rvce.core.errors import UsageError
from rvce.link.ssh import config, dial
from tests.support import wait_until
from tests.support.rig import Rig

RELAY = """
import os, socket, sys, threading
end = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def up():
    while data := os.read(0, 65536):
        end.sendall(data)
    os._exit(0)
threading.Thread(target=up, daemon=True).start()
while data := end.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
"""

PLUG_IN = """
import os, subprocess
from rvce.link.transport import Ending, LoginError

class Shell:
    def __init__(self, home):
        self.process = subprocess.Popen(
            "sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"HOME": home}
        )
    def read(self):
        return self.process.stdout.read1()
    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()
    def close(self):
        self.process.terminate()
    def ending(self):
        return Ending(self.process.wait(), b"")

class Folder:
    def __init__(self, settings, user):
        if user.ask("Word? ", secret=True) != "please":
            raise LoginError("wrong word")
        self.home = f"{os.environ['RIG']}/{settings.host}"
    def open_shell(self):
        return Shell(self.home)
    def close(self):
        pass
"""


def uses_openssh(site):
    return bool(site.running("-oRemoteCommand=none"))


def hide_ssh(site):
    site.env["PATH"] = str(Path(sys.executable).parent)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("far", ("far", None, None)),
        ("me@login.example.org:2222", ("login.example.org", "me", 2222)),
        ("me@corp@host", ("host", "me@corp", None)),
        ("[::1]:22", ("::1", None, 22)),
        ("me@fe80::1%eth0", ("fe80::1%eth0", "me", None)),
    ],
)
def test_addresses(text, parts):
    assert config.Address.parse(text) == config.Address(*parts)


@pytest.mark.parametrize(
    "text", ["", "-v", "me@-v", "a b", "a;b", "$(x)", "far:0", "far:99999", "a:b"]
)
def test_what_is_no_address_never_reaches_ssh(text):
    with pytest.raises(UsageError, match="neither an ssh alias"):
        config.Address.parse(text)


@pytest.mark.parametrize("with_ssh", [True, False])
def test_include_and_match(site, with_ssh):
    (site.ssh / "more").mkdir()
    (site.ssh / "more" / "a.conf").write_text(
        "Match originalhost elsewhere\n  Port 1\n"
        f"Match originalhost alias\n  HostName 127.0.0.1\n  Port {site.link.port}\n"
    )
    site.ssh_config.write_text(
        f"Include {site.ssh}/more/*.conf\n"
        f"Host *\n  IdentityFile %d/.ssh/id_ed25519\n  UserKnownHostsFile {site.known_hosts}\n"
    )
    site.describe(host="alias")
    if not with_ssh:
        hide_ssh(site)
    assert site.rvce().connections == 1


def test_without_ssh_an_unknown_match_criterion_is_not_guessed(site):
    site.configure("Match localnetwork 10.0.0.0/8\n  Port 1")
    hide_ssh(site)
    assert "Match localnetwork" in site.rvce(code=77).err


def test_user_and_port_may_be_given_with_the_host(site):
    site.configure(
        f"User nobody\nPort 1\nIdentityFile {site.key}\nUserKnownHostsFile {site.known_hosts}"
    )
    site.describe(host=f"{getpass.getuser()}@127.0.0.1:{site.link.port}")
    site.rvce()


def test_a_broken_configuration_is_reported(site):
    site.configure("Nonsense yes")
    assert "nonsense" in site.rvce(code=77).err


def test_proxy_jump_through_two_hops(either):
    with Rig() as bastion:
        with either.known_hosts.open("a") as file:
            file.write((bastion.home / ".ssh" / "known_hosts").read_text())
        either.configure(
            "Host far\n  ProxyJump hop,hop2\n"
            f"Host hop hop2\n  HostName 127.0.0.1\n  Port {bastion.link.port}\n"
            f"  IdentityFile {bastion.home}/.ssh/id_ed25519\n"
            f"  UserKnownHostsFile {either.known_hosts}"
        )
        either.rvce()
        assert (bastion.link.connections, either.link.connections) == (2, 1)
        assert bastion.link.total > either.link.total
        either.rvce("disconnect")
        wait_until(lambda: not either.processes())
        bastion.restart_sshd("AllowTcpForwarding no")
        either.rvce(code=77)


def test_a_circle_of_jumps_is_refused(site):
    site.configure("Host far\n  ProxyJump a\nHost a\n  ProxyJump far")
    assert "circle" in site.rvce(code=77).err


def test_proxy_command(either):
    (either.root / "relay.py").write_text(RELAY)
    either.configure(f"ProxyCommand {sys.executable} {either.root}/relay.py %h %p")
    either.rvce()
    assert either.running("relay.py")
    either.rvce("disconnect")
    wait_until(lambda: not either.processes())


def test_a_proxy_command_that_fails_is_quoted(either):
    proxy = either.script(either.root / "proxy", "echo the tunnel is down >&2; exit 1")
    either.configure(f"ProxyCommand {proxy}")
    assert "the tunnel is down" in either.rvce(code=75).err


def test_an_unreachable_host_is_a_link_failure(either):
    either.link.close()
    assert "refused" in either.rvce(code=75).err


def test_a_dead_first_address_is_passed_over(monkeypatch):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),  # from now on it answers nothing
        socket.create_server(("127.0.0.1", 0)) as live,
    ):
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", s.getsockname()) for s in (full, live)]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
        host = config.Host(config.Address.parse("far"), {"hostname": ["far"], "port": ["22"]})
        with dial.dial(host) as end:
            assert end.getpeername() == live.getsockname()
            assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_auto_is_paramiko_unless_the_server_needs_more(site):
    site.rvce()
    assert not uses_openssh(site)
    site.rvce("disconnect")
    site.restart_sshd("Ciphers chacha20-poly1305@openssh.com")
    site.rvce()
    assert uses_openssh(site)
    site.describe(transport="paramiko")
    assert "`openssh`" in site.rvce(code=77).err


def test_a_key_exchange_is_opened_early_only_while_the_server_still_agrees(site):
    site.describe(keep_link="no", retry_for="1m")
    site.rvce()
    site.restart_sshd("KexAlgorithms ecdh-sha2-nistp384")
    assert [site.rvce().connections for _ in range(2)] == [2, 1]


def test_a_server_without_gcm_that_rekeys_often(site, bare):
    site.restart_sshd("Ciphers aes256-ctr\nMACs hmac-sha2-512\nRekeyLimit 16K\nLogLevel DEBUG")
    site.describe(transport="paramiko")
    assert site.rvce().connections == 1
    assert site.sshd_log.count("SSH2_MSG_NEWKEYS received") > 1


def test_the_users_own_master_is_shared_and_left_running(site):
    site.configure(f"ControlPath {site.root}/master")
    assert site.measure("ssh -MNf far </dev/null >/dev/null 2>&1").code == 0
    assert site.rvce().connections == 0
    site.rvce("disconnect")
    assert site.measure("ssh -O check far").code == 0


@pytest.mark.parametrize("prefix", ["ssh far", "env HOME={far_home}"])
def test_a_command_prefix_whether_or_not_it_goes_through_a_shell(site, bare, prefix):
    site.describe(transport="command", command=prefix.format(far_home=site.far_home))
    site.rvce()
    assert (site.far_home / ".rvce" / "agent").is_dir()
    assert "disconnected" in site.rvce("disconnect").err
    wait_until(lambda: not site.processes())


def test_a_command_prefix_that_fails(site):
    site.describe(transport="command", command="no-such-program x")
    assert "cannot run no-such-program" in site.rvce(code=2).err
    site.describe(command=site.script(site.root / "kube", "echo no such pod >&2; exit 1"))
    assert "no such pod" in site.rvce(code=75).err


def test_a_plug_in(site, bare):
    metadata = site.root / "plug" / "folders-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: folders\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[rvce.transports]\nfolder = folders:Folder\n")
    (metadata.parent / "folders.py").write_text(PLUG_IN)
    site.env["PYTHONPATH"] = f"{metadata.parent}:{site.env.get('PYTHONPATH', '')}"
    site.describe(transport="folder")
    assert "wrong word" in site.rvce(code=77).err
    site.at_terminal(("Word?", "please"))
    assert (site.far_home / ".rvce" / "agent").is_dir()
    assert site.link.connections == 0
    site.describe(transport="foldr")
    assert "folder" in site.rvce(code=2).err
