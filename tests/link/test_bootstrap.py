"""Getting an agent running on far ends and links of every temper."""

import shutil
import stat
import sys

import paramiko
import pytest

from rvce.core.errors import LinkError
from rvce.core.model.remote import RemoteSettings
from rvce.link import connect
from rvce.link.agent import bootstrap, bundle
from tests.support import need, wait_until
from tests.support.link import Profile

NOISE = "\x1b[1;31mWelcome to the cluster!\x1b[0m <rvce\n" * 300 + "no final newline"
pytestmark = pytest.mark.usefixtures("bare")

DIRECT = RemoteSettings(host="far", keep_link=0)


def agent_folder(site):
    (folder,) = (site.far_home / ".rvce" / "agent").iterdir()
    return folder


def log_in_with(site, before="", shell="sh"):
    site.restart_sshd(f'ForceCommand cd; {before} exec {need(shell)} -c "$SSH_ORIGINAL_COMMAND"')


def only_on_path(site, **programs):
    folder = site.root / "only"
    for name, text in programs.items():
        site.script(folder / name.replace("_", "."), text)
    (folder / "sh").symlink_to(need("sh"))
    log_in_with(site, f"PATH={folder}")


def test_the_agent_is_small_private_and_sent_once(inside):
    def cost():
        before = inside.link.total
        connect.open_agent(DIRECT, print, lambda: None).close()
        return inside.link.total - before

    first, second = cost(), cost()
    assert second < 4000
    assert 10_000 < first - second < 90_000
    folder = agent_folder(inside)
    assert stat.S_IMODE(folder.parent.parent.stat().st_mode) == 0o700
    assert list(folder.glob("rvce_server/agent/__pycache__/main.*.pyc"))
    fields = bundle.current().archives()["base"].split(b"\0")
    assert [(folder / name.decode()).read_bytes() for name in fields[::2]] == fields[1::2]


@pytest.mark.parametrize(
    ("shell", "transport"), [("bash", "openssh"), ("tcsh", "paramiko"), ("fish", "paramiko")]
)
def test_noisy_login_shells(site, shell, transport):
    (site.far_home / "noise").write_text(NOISE)
    for script in (".tcshrc", ".config/fish/config.fish", ".bashrc"):
        site.script(site.far_home / script, "")
        (site.far_home / script).write_text("cat noise; sh -c 'cat noise >&2'; touch read\n")
    log_in_with(site, shell=shell)
    site.describe(keep_link="no", transport=transport)
    for _installs_then_finds in range(2):
        cost = site.rvce()
        assert "Welcome" not in cost.out + cost.err
    assert (site.far_home / "read").exists()


def test_the_noise_is_shown_if_the_start_fails(either):
    either.describe(retry_for="10m")
    log_in_with(either, r"printf '\033[1mYour account has expired\033]0;x'; exit 3;")
    cost = either.rvce(code=125)
    assert "Your account has expired" in cost.err
    assert "\x1b" not in cost.err
    assert cost.connections == 1


def test_a_numbered_python_is_found_when_python3_is_too_old(site):
    only_on_path(site, python3="exit 1", python3_12=f'exec {sys.executable} "$@"')
    site.rvce()


def test_no_python_says_what_to_set_and_then_that_works(site):
    only_on_path(site, python3="exit 1")
    site.describe(retry_for="10m")
    assert "python = " in site.rvce(code=125).err
    site.describe(python="/no/such/python")
    assert "/no/such/python" in site.rvce(code=125).err
    site.script(site.far_home / "it's mine!" / "py", f'exec {sys.executable} "$@"')
    site.describe(python="~/it's mine!/py")
    site.rvce()


def test_a_python_without_bz2(site):
    """The stand-in is a real Python in which that import fails."""
    hide = "import sys;sys.modules['bz2']=None;"
    python = site.script(
        site.root / "python",
        f'[ "$2" = -c ] || exec {sys.executable} "$@"\n'
        f"flags=$1 code=$3; shift 3; touch ~/hidden\n"
        f'exec {sys.executable} $flags -c "{hide}$code" "$@"',
    )
    site.describe(python=python)
    site.rvce()
    assert (site.far_home / "hidden").exists()


def test_rvce_home_moves_the_agent_and_a_bad_one_is_named(site):
    log_in_with(site, 'RVCE_HOME="$HOME/my scratch"')
    (site.far_home / "my scratch").write_text("in the way")
    assert "RVCE_HOME" in site.rvce(code=125).err
    (site.far_home / "my scratch").unlink()
    site.rvce()
    assert (site.far_home / "my scratch" / "agent").is_dir()
    assert not (site.far_home / ".rvce").exists()


def test_a_full_home_is_named(site):
    log_in_with(site, "ulimit -f 8;")
    assert "cannot install" in site.rvce(code=125).err


def test_the_upload_resumes_across_cuts(site):
    site.describe(retry_for="20s")
    site.link.cut_every = 30_000
    cost = site.rvce()
    assert 2 < cost.connections < 8
    assert agent_folder(site).is_dir()  # and nothing unfinished beside it


def test_a_spoilt_upload_is_made_again(site):
    site.link.cut_every = 24_000
    site.rvce(code=75)
    partial = agent_folder(site)
    partial.write_bytes(bytes(partial.stat().st_size))
    site.link.cut_every = None
    site.describe(retry_for="1m")
    assert "damaged" in site.rvce().err


def test_an_agent_that_was_partly_purged_is_put_back(site):
    site.describe(keep_link="no")
    site.rvce()
    shutil.rmtree(agent_folder(site) / "rvce" / "core" / "wire")
    site.rvce()


def test_several_clients_install_at_once(site):
    site.describe(keep_link="no")
    site.link.profile = Profile(kbit=500, rtt_ms=50)
    site.at_once(3)
    assert site.link.up > 3 * 30_000
    assert agent_folder(site).is_dir()


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
@pytest.mark.parametrize("silent_after", [0, 1500, 30_000])
def test_silence_during_set_up_is_noticed(inside, monkeypatch, transport, silent_after):
    monkeypatch.setattr(bootstrap, "_FIRST_PATIENCE", 3)
    monkeypatch.setattr(bootstrap, "_ONE_SLOW_PACKET", 0)
    monkeypatch.setattr(bootstrap, "_patience", {})
    inside.configure("ConnectTimeout 1" if silent_after < 5000 else "")
    inside.link.silent_after = silent_after
    settings = RemoteSettings(host="far", keep_link=0, transport=transport)
    with pytest.raises(LinkError, match=r"no answer|timed out"):
        connect.open_agent(settings, print, lambda: None)
    inside.link.cut()
    wait_until(lambda: not inside.running("ssh -"))


def test_a_cut_just_as_the_shell_is_asked_for_is_noticed(inside, monkeypatch):
    """The cut is injected after paramiko has found the channel open, and before it waits."""
    prepare = paramiko.Channel._event_pending

    def cut_first(channel):
        inside.link.cut()
        wait_until(lambda: channel.closed)
        prepare(channel)

    monkeypatch.setattr(paramiko.Channel, "_event_pending", cut_first)
    settings = RemoteSettings(host="far", keep_link=0, transport="paramiko")
    with pytest.raises(LinkError, match="the link closed"):
        connect.open_agent(settings, print, lambda: None)


def test_local_sees_a_login_like_environment(box):
    box.env |= {"PYTHONWARNINGS": "ignore", "VIRTUAL_ENV": "/venv", "MINE": "kept"}
    box.env["PATH"] = f"/venv/bin:{box.env['PATH']}"
    box.describe("[run]\nenv\n")
    seen = box.rvce("run").stdout
    assert "MINE=kept" in seen
    assert "PYTHONWARNINGS" not in seen
    assert "/venv/bin" not in seen.replace(sys.prefix, "")
    assert not any("keeper" in command for command in box.processes().values())
