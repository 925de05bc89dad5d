"""config.yaml gives defaults for `[remote]`, by host."""

import pytest

from rvce.core.errors import DescriptionError, UsageError
from rvce.desc import load


@pytest.fixture
def configure(home):
    (home / ".config/rvce").mkdir(parents=True)
    return (home / ".config/rvce/config.yaml").write_text


def test_the_description_wins_then_the_host_then_patterns_then_defaults(configure, read):
    configure("""
        defaults: {retry-for: 1:30:00, keep-link: 1m, python: p0, backend: builtin}
        hosts:
          "*.example.org": {keep_link: no, python: p1, backend: pbs}
          login.example.org: {python: p2, backend: slurm}
          other: {bandwidth: 9600bit}
    """)
    remote = read("[remote]\nhost = me@login.example.org:22\nbackend = builtin").remote
    assert (remote.backend, remote.python, remote.keep_link) == ("builtin", "p2", 0)
    assert (remote.retry_for, remote.bandwidth) == (5400, None)


def test_hosts_may_stand_at_the_top_and_a_command_be_a_list(configure, folder):
    configure("pod:\n  command: [kubectl, exec, my pod, --]\n'*': {backend: slurm}\n")
    remote = load.remote_for_host("pod", folder)
    assert (remote.transport, remote.command) == ("command", ("kubectl", "exec", "my pod", "--"))
    assert (remote.dir, remote.backend) == ("rvce/heat", "slurm")
    assert load.remote_for_host("local", folder).backend is None
    with pytest.raises(UsageError, match="--host"):
        load.remote_for_host("-x", folder)


def test_xdg_config_home(tmp_path, monkeypatch, read):
    (tmp_path / "rvce").mkdir()
    (tmp_path / "rvce/config.yaml").write_text("local:\r\n  dir: here\r\n", encoding="utf-16")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert read("").remote.dir == "here"


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "hosts:\n", "box:\n  python:\n"])
def test_an_empty_file_or_entry_sets_nothing(configure, read, text):
    configure(text)
    assert read("[remote]\nhost = box").remote.python is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("box:\n  bakend: slurm", "2:3: unknown key `bakend` in `box`; did you mean `backend`?"),
        ("box:\n  retry-for: 30", "2:14: `30` is ambiguous"),
        ("box: {}\nbox: {}", "2:1: `box` is set twice; first on line 1"),
        ("box: {keep-link: no, keep_link: no}", "1:22: `keep-link` is set twice"),
        ("backend: slurm", "1:1: indent `backend` under a host's name"),
        ("box:\n  backend:slurm", "2:3: `box` must be lines of `key: value`"),
        ("box:\n\tbackend: slurm", "2:1: YAML does not allow a tab"),
        ("*.example.org:\n  backend: slurm", "YAML needs quotes"),
        ("a: {}\n---\nb: {}", "3:1: a second YAML document"),
    ],
)
def test_mistakes(configure, read, text, expected):
    configure(text)
    with pytest.raises(DescriptionError, match=r"config\.yaml:") as caught:
        read("")
    assert expected in str(caught.value)
