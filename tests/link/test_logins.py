"""Every way to log in, against a real sshd. Passwords and codes go through the real PAM."""

import getpass
import shutil
import subprocess

import pytest

from tests.support import need, wait_until
from tests.support.rig import make_key

PASSWORDS = "PubkeyAuthentication no\nPasswordAuthentication yes\nKbdInteractiveAuthentication no"
KEY_AND_CODE = "AuthenticationMethods publickey,keyboard-interactive"


def replace_key(site, kind="ed25519", passphrase=""):
    site.key.unlink()
    make_key(site.key, kind, passphrase)


def start_ssh_agent(site, *keys):
    path = site.root / "agent"
    site.measure(f"{need('ssh-agent')} -a {path}")
    site.env["SSH_AUTH_SOCK"] = str(path)
    assert site.measure(f"ssh-add {' '.join(map(str, keys))}").code == 0


def certify(site):
    """Trust only an authority, and have it sign the user's key."""
    make_key(site.root / "ca")
    sign = ["-q", "-s", site.root / "ca", "-I", "test", "-n", getpass.getuser(), f"{site.key}.pub"]
    subprocess.run(["ssh-keygen", *sign], check=True)
    site.restart_sshd(f"TrustedUserCAKeys {site.root}/ca.pub\nAuthorizedKeysFile none")


def more_keys(site, count):
    keys = [site.ssh / f"other{number}" for number in range(count)]
    for key in keys:
        make_key(key)
    site.configure("\n".join(f"IdentityFile {key}" for key in keys))
    return keys


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_other_kinds_of_key(site, kind):
    replace_key(site, kind)
    site.describe(transport="paramiko")
    site.rvce()
    assert kind.upper() in site.sshd_log


def test_a_refused_login_is_tried_once(either):
    either.describe(retry_for="10m")
    either.restart_sshd("AuthorizedKeysFile none")
    cost = either.rvce(code=77)
    assert cost.connections == 1
    assert "publickey" in cost.err
    wait_until(lambda: not either.processes())


def test_too_many_keys_is_a_refusal(site):
    site.describe(retry_for="10m")
    more_keys(site, 3)
    site.restart_sshd("MaxAuthTries 2")
    assert "Too many authentication failures" in site.rvce(code=77).err


def test_a_barred_account_is_not_tried_for_ever(site):
    site.describe(retry_for="10m")
    site.serve_with_pam(
        "", "account required pam_echo.so Down for repairs\naccount required pam_deny.so"
    )
    cost = site.rvce(code=77)
    assert "Down for repairs" in cost.err
    assert cost.connections <= 2


def test_the_key_that_worked_is_offered_first_next_time(site):
    more_keys(site, 2)
    site.describe(keep_link="no")
    for failures in (2, 0):
        site.restart_sshd("LogLevel VERBOSE")
        site.rvce()
        assert site.sshd_log.count("Failed publickey") == failures


def test_a_passphrase_is_asked_for_once_and_never_shown(either):
    replace_key(either, passphrase="open sesame")
    assert either.rvce(code=77).connections == 1
    screen = either.at_terminal(("passphrase", "wrong"), ("passphrase", "open sesame"))
    assert "sesame" not in screen
    assert either.rvce().connections == 0


def test_an_unlocked_key_serves_for_reconnecting(site):
    replace_key(site, "rsa", "open sesame")
    site.describe(retry_for="1m")
    site.at_terminal(("passphrase", "open sesame"))
    site.link.cut()
    assert site.rvce().connections == 1


def test_no_passphrase_is_asked_for_a_key_that_the_host_would_not_take(site):
    make_key(site.ssh / "locked", passphrase="open sesame")
    site.configure(f"IdentityFile {site.ssh}/locked")
    assert "passphrase" not in site.at_terminal()


def test_ssh_agent(either):
    replace_key(either, "rsa")
    make_key(either.root / "stranger")
    start_ssh_agent(either, either.root / "stranger", either.key)
    either.key.unlink()
    either.rvce()


def test_identity_agent_and_identities_only(site):
    start_ssh_agent(site, site.key)
    site.configure(f"IdentityAgent {site.env.pop('SSH_AUTH_SOCK')}\nIdentitiesOnly yes")
    site.describe(transport="paramiko", keep_link="no")
    site.key.unlink()
    site.rvce()
    shutil.move(f"{site.key}.pub", site.root / "authorized")
    site.restart_sshd(f"AuthorizedKeysFile {site.root}/authorized")
    site.rvce(code=77)


def test_an_agent_started_after_the_keeper_is_used(site):
    site.describe(retry_for="1m")
    site.rvce()
    start_ssh_agent(site, site.key)
    site.key.unlink()
    site.link.cut()
    assert site.rvce().connections == 1


@pytest.mark.parametrize(
    ("place", "kind"),
    [("beside the key", "rsa"), ("CertificateFile", "ecdsa"), ("agent", "ed25519")],
)
def test_user_certificates(site, place, kind):
    site.describe(transport="paramiko")
    replace_key(site, kind)
    certify(site)
    if place == "agent":
        start_ssh_agent(site, site.key)
        site.key.unlink()
    if place != "beside the key":
        moved = shutil.move(f"{site.key}-cert.pub", site.root / "moved-cert.pub")
        site.configure(f"CertificateFile {moved}" if place == "CertificateFile" else "")
    site.rvce()
    assert "-CERT" in site.sshd_log


def test_a_password_is_asked_for_again_and_stored_nowhere(either):
    attempts = either.ask_for_secrets(PASSWORDS, "hunter-two")
    screen = either.at_terminal(("password:", "wrong"), ("password:", "hunter-two"))
    assert "hunter" not in screen
    assert attempts.read_text().split() == ["[wrong]", "[hunter-two]"]
    places = [either.home, either.work, either.far_home, either.root / "tmp"]
    assert subprocess.run(["grep", "-rqs", "hunter-two", *places]).returncode


def test_one_code_serves_many_commands_and_none_is_guessed(either):
    attempts = either.ask_for_secrets(KEY_AND_CODE, "123456")
    either.describe(retry_for="10m")
    assert "no terminal" in either.rvce(code=77).err
    either.at_terminal(("Password:", "123456"))
    either.at_once(3)
    assert either.link.connections == 2
    assert attempts.read_text().split() == ["[123456]"]


def test_a_code_without_a_kept_connection(either):
    either.ask_for_secrets(KEY_AND_CODE, "123456")
    either.describe(keep_link="no")
    either.at_terminal(("Password:", "123456"))
    wait_until(lambda: not either.processes())


def test_the_users_askpass_program_stands_in_for_a_terminal(either):
    either.ask_for_secrets(KEY_AND_CODE, "123456")
    program = either.script(either.root / "askpass", "echo 123456")
    either.env |= {"SSH_ASKPASS": str(program), "SSH_ASKPASS_REQUIRE": "force"}
    either.rvce()


def test_ctrl_c_at_a_prompt_leaves_the_next_command_free_to_ask(either):
    either.ask_for_secrets(KEY_AND_CODE, "123456")
    either.at_terminal(("Password:", "\x03"), code=130)
    either.at_terminal(("Password:", "123456"))
