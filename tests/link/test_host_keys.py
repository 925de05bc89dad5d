import subprocess

import pytest

from rvce.core.errors import LoginError
from rvce.link.ssh.config import Address, Host, resolve
from rvce.link.ssh.known_hosts import KnownHosts
from tests.support.rig import make_key


def host_key(site):
    return " ".join((site.root / "host_key.pub").read_text().split()[:2])


def test_an_unknown_key_is_asked_about_on_a_terminal_and_refused_elsewhere(either):
    either.known_hosts.unlink()
    either.configure("HashKnownHosts yes")
    either.describe(retry_for="10m")
    assert either.rvce(code=77).connections == 1
    either.at_terminal(("yes/no", "no"), code=77)
    assert "Accepted" not in either.sshd_log
    listing = subprocess.check_output(["ssh-keygen", "-lf", either.root / "host_key"], text=True)
    assert listing.split()[1] in either.at_terminal(("yes/no", "yes"))
    assert "127.0.0.1" not in either.known_hosts.read_text()
    assert either.measure("ssh -oBatchMode=yes far true").code == 0
    either.rvce("disconnect")
    either.rvce()


@pytest.mark.parametrize(("policy", "code"), [("accept-new", 0), ("yes", 77)])
def test_the_users_policy_for_unknown_keys(site, policy, code):
    site.known_hosts.write_text("# no final newline")
    site.configure(f"StrictHostKeyChecking {policy}")
    site.at_terminal(code=code)
    assert ("newline\n" in site.known_hosts.read_text()) == (code == 0)


def test_a_changed_key_is_refused_whatever_the_configuration(either):
    either.known_hosts.write_text(
        f"[127.0.0.1]:{either.link.port} {make_key(either.root / 'old')}\n"
    )
    either.configure("StrictHostKeyChecking no")
    screen = either.at_terminal(code=77)
    assert "changed" in screen
    assert "ssh-keygen" in screen
    assert "Accepted" not in either.sshd_log


def test_a_revoked_key_is_refused_though_it_is_known(either):
    with either.known_hosts.open("a") as file:
        file.write(f"@revoked * {host_key(either)}\n")
    assert "revoked" in either.rvce(code=77).err


@pytest.mark.parametrize("transport", ["auto", "paramiko"])
def test_a_list_of_revoked_keys_is_never_ignored(site, transport):
    site.configure(f"RevokedHostKeys {site.root}/host_key.pub")
    site.describe(transport=transport)
    assert "revoked" in site.rvce(code=77).err.lower()


@pytest.mark.parametrize(
    ("names", "code"),
    [
        ("elsewhere,[127.0.0.?]:*", 0),
        ("127.0.0.1", 0),
        ("*,![127.*,!127.*", 77),
        ("[127.0.0.1]:1", 77),
    ],
)
def test_names_are_matched_as_ssh_matches_them(site, names, code):
    other = make_key(site.root / "other")
    site.known_hosts.write_text(
        f"@cert-authority *.example.org {other}\n@revoked * {other}\nnonsense\n\n|1|x|y ssh-rsa !\n"
        f"{names} {host_key(site)} a comment\n"
    )
    site.describe(transport="paramiko")
    site.rvce(code=code)
    assert (site.measure("ssh -oBatchMode=yes far true").code == 0) == (code == 0)


def test_the_kind_of_key_on_record_is_asked_for(site):
    site.known_hosts.write_text(f"cluster {make_key(site.root / 'rsa_key', 'rsa')}\n")
    site.restart_sshd(f"HostKey {site.root}/rsa_key")
    site.configure("HostKeyAlias cluster")
    site.describe(transport="paramiko")
    site.rvce()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_changed_key_is_refused_under_an_alias_with_capitals(tmp_path, encoding):
    (known := tmp_path / "known_hosts").write_text("cluster ssh-ed25519 b2xk\n", encoding)
    options = {"hostname": ["far"], "port": ["22"], "user": ["ann"], "hostkeyalias": ["Cluster"]}
    host = Host(Address.parse("far"), options | {"userknownhostsfile": [str(known)]})
    KnownHosts(host).check("ssh-ed25519", b"old", None)
    with pytest.raises(LoginError, match="has changed"):
        KnownHosts(host).check("ssh-ed25519", b"new", None)


def test_without_openssh_a_configuration_may_have_a_bom(tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host far\r\n  User zoë\r\n", "utf-8-sig")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert resolve("far").user == "zoë"


def test_a_host_certificate_is_left_to_ssh(site):
    site.known_hosts.write_text(f"@cert-authority * {make_key(site.root / 'ca')}\n")
    sign = ["-q", "-h", "-s", site.root / "ca", "-I", "far", site.root / "host_key.pub"]
    subprocess.run(["ssh-keygen", *sign], check=True)
    site.restart_sshd(f"HostCertificate {site.root}/host_key-cert.pub")
    assert site.rvce().connections == 1
