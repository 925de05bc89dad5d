"""What reaches a job from ssh's configuration and the login's files, over a kept connection."""

import socket
from unittest import mock

import pytest

from rvce.link.ssh.dial import dial
from tests.support.rig import make_key


def run(site, script):
    return site.rvce(f"run -- '{script}'")


def test_sendenv_follows_each_commands_own_variables(either):
    either.restart_sshd("AcceptEnv SITE_*")
    either.configure("SendEnv SITE_C* UNWANTED")
    for value in ("x7", "é 8", None):
        either.env |= {"SITE_CODE": value, "SITE_OTHER": "no"}
        either.env = {name: text for name, text in either.env.items() if text}
        assert run(either, 'echo "${SITE_CODE-unset}${SITE_OTHER-}"').out == f"{value or 'unset'}\n"
    assert either.link.connections == 1


def test_an_edited_bashrc_or_a_file_that_it_sources_reaches_the_next_job(site):
    for bashrc, extra, seen in (
        ("export SDK=one", "", "one"),
        ('. "$HOME/extra"', "export SDK=two", "two"),
        ('. "$HOME/extra"', "", "unset"),
    ):
        (site.far_home / ".bashrc").write_text(f"{bashrc}\n")
        (site.far_home / "extra").write_text(f"{extra}\n")
        assert run(site, "echo ${SDK-unset}").out == f"{seen}\n"
    assert site.link.connections == 1


def test_a_profile_that_ends_its_shell_is_handled_and_named(site):
    profile = "export SDK=set\nload() { echo loaded; }\nx=$(exec echo sub)\n"
    (site.far_home / ".bash_profile").write_text(f"{profile}exec /bin/sh -l\n")
    done = run(site, "echo $SDK; load; exec echo replaced; echo not")
    assert done.out == "set\nloaded\nreplaced\n"
    assert "runs `exec /bin/sh -l`" in done.err
    (site.far_home / ".bash_profile").write_text("exit\n")
    assert "ends its shell" in run(site, "true").err


@pytest.mark.parametrize("algorithm", ["ssh-rsa", "rsa-sha2-256"])
def test_auto_falls_back_where_only_ssh_signs_as_the_server_wants(site, algorithm):
    site.key.unlink()
    make_key(site.key, "rsa")
    site.restart_sshd(f"PubkeyAcceptedAlgorithms {algorithm}")
    site.describe(keep_link="no")
    assert site.rvce(code=77).connections == 1
    site.configure(f"PubkeyAcceptedAlgorithms {algorithm}")
    assert site.rvce().connections == 2
    site.describe(transport="paramiko")
    assert "PubkeyAcceptedAlgorithms" in site.rvce(code=77).err


@pytest.mark.parametrize(
    "lost", ["runner/attempt.py", "runner/metrics/meter.py", "jobs/exec_in_job.py"]
)
def test_a_file_purged_under_a_kept_agent_is_sent_again(site, lost):
    site.describe(keep_link="10m\n[metrics]\nx = x=(.)")
    run(site, "true")
    site.rvce("server stop")
    (path,) = site.far_home.glob(f".rvce/agent/*/rvce_server/{lost}")
    path.unlink()
    assert run(site, "rvce exec -- echo x=1").out == "x=1\n"
    assert '"x": "1"' in site.rvce("status 2 --json").out


def test_keep_alive_is_set_by_the_name_that_macos_has_for_it(monkeypatch):
    idle = socket.TCP_KEEPIDLE
    monkeypatch.delattr(socket, "TCP_KEEPIDLE")
    monkeypatch.setattr(socket, "TCP_KEEPALIVE", idle, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = mock.Mock(port=server.getsockname()[1], get=lambda _: None, allows=lambda _: True)
        host.name = "127.0.0.1"
        with dial(host) as end:
            assert end.getsockopt(socket.IPPROTO_TCP, idle) == 120
