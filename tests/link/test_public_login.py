"""Logging in when paramiko lacks a private name. Asking for one more than it has injects that."""

import re
from pathlib import Path

import pytest

import rvce
from rvce.link.ssh import shortcuts
from tests.link.test_logins import KEY_AND_CODE, PASSWORDS, certify, replace_key, start_ssh_agent

INJECT = """
import sys
if "rvce.link.keeper" in sys.orig_argv:
    from rvce.link.ssh import shortcuts
    shortcuts.NAMES += ("_no_longer_there",)
    shortcuts.QuickEngine = None
    open({fired!r}, "w").close()
"""


@pytest.fixture
def public(site):
    folder = site.root / "inject"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(INJECT.format(fired=str(folder / "fired")))
    site.env["PYTHONPATH"] = str(folder)
    site.describe(transport="paramiko")
    yield site
    assert (folder / "fired").exists()


def test_this_paramiko_has_every_name():
    assert shortcuts.best_engine() is shortcuts.QuickEngine


def test_only_the_shortcuts_use_them():
    private = re.compile(r"\b(" + "|".join([*shortcuts.NAMES, "_handler_table"]) + r")\b")
    sources = Path(rvce.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["shortcuts.py"]


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_key(public, kind):
    replace_key(public, kind)
    public.rvce()


@pytest.mark.parametrize("in_agent", [False, True])
def test_a_certificate(public, in_agent):
    certify(public)
    if in_agent:
        start_ssh_agent(public, public.key)
        public.key.unlink()
    public.rvce()
    assert "ED25519-CERT" in public.sshd_log


def test_a_password_after_a_wrong_one(public):
    attempts = public.ask_for_secrets(PASSWORDS, "right")
    public.at_terminal(("password", "wrong"), ("password", "right"))
    assert attempts.read_text().split() == ["[wrong]", "[right]"]


def test_a_key_and_then_a_code(public):
    attempts = public.ask_for_secrets(KEY_AND_CODE, "123456")
    assert "no terminal" in public.rvce(code=77).err
    public.at_terminal(("Password", "123456"))
    assert attempts.read_text().split()[-1] == "[123456]"


def test_a_refusal_is_tried_once(public):
    public.describe(retry_for="10m")
    public.restart_sshd("AuthorizedKeysFile none")
    assert public.rvce(code=77).connections == 1
