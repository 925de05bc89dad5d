"""On a terminal, the workspace's path shows as the folder's own."""

import subprocess

import pytest

from rvce.cli.local_paths import LocalPaths
from tests.support import need
from tests.support.screen import Screen
from tests.support.site import GATE

CASES = [
    ('File "/far/ws/a.py", line 1', 'File "/here/a.py", line 1'),
    ("\x1b[01m\x1b[K/far/ws/a.c:3:1:", "\x1b[01m\x1b[K/here/a.c:3:1:"),
    ("cc -I/far/ws/inc /real/ws/b.c", "cc -I/here/inc /here/b.c"),
    ("in \u2018/far/ws\u2019 and /far/ws. ", "in \u2018/here\u2019 and /here. "),
    ("/far/ws/.rvce/runs/12_3/a /real/ws/.rvce/runs/7", "/here/a /here"),
    ("file:///far/ws/a:/far/ws", "file:///here/a:/here"),
    ("/far/ws2/a /far/ws.old /far/ws\u00e9 /mnt/far/ws/a ./far/ws /far/w", None),
    ("/far/ws/.rvce/include/rvce_platform.h", None),
]


def drawn(output):
    line = []
    for character in output.replace(b"\b \b", b"\b").decode():
        line[-1:] = [] if character == "\b" else [*line[-1:], character]
    return "".join(line)


@pytest.mark.parametrize(("far", "local"), CASES)
def test_a_path_is_found_however_the_output_is_split(far, local):
    data = far.encode()
    splits = [[data[:at], data[at:]] for at in range(len(data))] + [[bytes([it]) for it in data]]
    for pieces in splits:
        prompt, slow = (LocalPaths(("/far/ws", "/real/ws"), "/here") for _ in range(2))
        assert (b"".join(map(prompt.feed, pieces)) + prompt.settle()).decode() == (local or far)
        if far.isascii():
            assert drawn(b"".join(slow.feed(it) + slow.release() for it in pieces)) == (
                local or far
            )


def test_only_what_may_start_the_path_is_held_back():
    paths = LocalPaths(("/far/ws",), "/here")
    assert paths.feed(b"(Pdb) ") == b"(Pdb) "
    assert paths.feed(b"y/") == b"y/"
    assert (paths.feed(b" folder: /fa"), paths.release()) == (b" folder: ", b"/fa")


def test_a_compiler_names_local_files_on_a_terminal_and_far_ones_in_a_pipe(local):
    need("gcc")
    real = local.box.root / "scratch"
    real.mkdir()
    local.workspace.parent.mkdir()
    local.workspace.symlink_to(real)
    local.box.write("a.c", "int main() { return nothing; }")
    local.describe('[send]\na.c\n[build]\necho "$PWD/a.c"; gcc -c "$(pwd -P)/a.c"')
    here = f"{local.box.work}/a.c"
    for command, code in ((["run"], 1), (["logs", "1"], 0), (["exec", "gcc -c $PWD/a.c"], 1)):
        with Screen(local.box, *command) as screen:
            shown = screen.end(code)
        assert f"{here}:1:21: error" in shown
        assert str(real) not in shown
        assert str(local.workspace) not in shown
    with Screen(local.box, "run", stdout=subprocess.PIPE) as screen:
        assert f"{here}:1:21: error" in screen.end(1)
        assert screen.process.stdout.read().decode() == f"{local.workspace}/a.c\n"
    assert f"{real}/a.c:1:21: error" in local.rvce("logs", "2").stderr


def test_a_snapshots_traceback_is_local_in_resume_and_watch(local):
    local.box.write("a.py", "1 / 0")
    local.submit("[send]\na.py\n[job]\nsnapshot = yes\n[run]\npython3 a.py")
    line = f'File "{local.box.work}/a.py", line 1'
    with Screen(local.box, "resume") as screen:
        assert line in screen.end(1)
    with Screen(local.box, "watch", "--run") as screen:
        screen.expect(line)


def test_a_prompt_that_may_start_the_path_shows_and_is_mended_if_it_does(local):
    script = f'printf "at ${{PWD%/*}}"; {GATE}; echo /work/a.c'
    with Screen(local.box, "run", "--", script) as screen:
        screen.expect(f"at {local.workspace.parent}")
        local.open_gate()
        assert f"at {local.box.work}/a.c" in drawn(screen.end().encode())


def test_another_folders_job_keeps_its_paths(local, tmp_path):
    local.run("[run]\npwd")
    local.box.work = tmp_path
    with Screen(local.box, "logs", "1", "--host", "local") as screen:
        assert str(local.workspace) in screen.end()


def test_the_far_end_tells_its_path_only_to_a_terminal(local):
    local.describe("[run]\ntrue")
    assert "received Places" not in local.rvce("--verbose", "run").stderr
    with Screen(local.box, "--verbose", "run") as screen:
        assert "received Places" in screen.end()
