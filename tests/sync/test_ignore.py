"""`[ignore]` and `gitignore=yes` leave out what git does, with git itself as the judge."""

import os
import random
import subprocess

import pytest

from rvce.client.records.store import tree_state
from rvce.client.scan import git_index
from rvce.client.scan.outgoing import Outgoing
from rvce.client.scan.patterns import Patterns
from rvce.core.model.spec import PathRule
from rvce.core.sync import manifest
from tests.support import need

NAMES = [
    "a",
    "b",
    "ab",
    "A",
    "1.c",
    "a.o",
    ".h",
    "a b",
    "b ",
    "é",
    "[a]",
    "!a",
    "#a",
    "*",
    "-",
    "\\",
]
PIECES = [
    *["a", "b", "ab", "*", "*", "*", "?", "a*", "*.?", "*a*b", "a**b", ".*", "é", "??", "a b"],
    *[
        "[ab]",
        "[!a]",
        "[^a-b]*",
        "[b-a]",
        "[]a]",
        "[a-]",
        "[",
        "[[]a]",
        "[\\]a]",
        "[*-1]",
        "[\\\\]",
    ],
    *["[[:digit:]]*", "[[:upper:][:punct:]]", "[![:alpha:]]", "*[[:space:]]*", "[[:no:]]", "[[:a]"],
    *["\\!a", "\\#a", "\\*", "\\[a]", "b\\ ", "b ", "\\\\", "\\", "**", "**", "***"],
]
EVERYTHING = PathRule(".", gitignore=True)


@pytest.fixture
def git(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (tmp_path / "top").mkdir()

    def git(*words, given=None, at=""):
        command = [need("git"), "-c", "user.name=n", "-c", "user.email=n@example.org", *words]
        done = subprocess.run(command, cwd=git.top / at, input=given, capture_output=True)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    git.top = tmp_path / "top"
    git("init", "-q")
    return git


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode() if isinstance(text, str) else text)


def sent(folder, *rules, ignore=()):
    rows = Outgoing(tree_state(folder), rules, tuple(ignore), (), False).source.rows
    return {os.fsdecode(path) for path, row in rows.items() if manifest.is_file(row)}


def random_tree(rng, depth=3):
    for name in rng.sample(NAMES, 7 if depth == 3 else 4) + ["a", "b"] * (depth > 1):
        if depth > 1 and name in ("a", "b", "ab", "a b"):
            yield from (f"{name}/{below}" for below in random_tree(rng, depth - 1))
        else:
            yield name + ("" if name not in ("a", "b") or depth == 1 else "x")


def random_patterns(rng):
    def one():
        body = "/".join(rng.choices(PIECES, k=rng.choice([1, 1, 1, 2, 2, 3])))
        return (
            rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + body + rng.choice(["", "", "/"])
        )

    return [one() for _ in range(rng.randint(1, 6))]


def kept_by(git, files):
    asked = b"".join(b"./" + os.fsencode(name) + b"\0" for name in files)
    ignored = git("check-ignore", "-z", "--stdin", given=asked).split(b"\0")
    return set(files) - {os.fsdecode(name[2:]) for name in ignored}


def plant(git, seed):
    """A tree in which no file has a folder's name."""
    names = set(random_tree(random.Random(seed)))
    files = [name for name in names if not any(it.startswith(f"{name}/") for it in names)]
    write(git.top, dict.fromkeys(files, ""))
    return files


def test_the_ignore_section_means_what_git_means(git):
    files, rng, differing = plant(git, 1), random.Random(2), 0
    known = [["*", "!*/", "!*.c"], ["a/**", "!a/b/", "!a/b/**"], ["a/", "!a/b"], ["a/*", "!a/b"]]
    for patterns in [*known, *(random_patterns(rng) for _ in range(500))]:
        write(git.top, {".git/info/exclude": "\n".join(patterns)})
        kept = kept_by(git, files)
        assert sent(git.top, PathRule("."), ignore=patterns) == kept, patterns
        differing += 0 < len(kept) < len(files)
    assert differing > 200


def test_gitignore_follows_every_ignore_file_and_keeps_what_is_tracked(git):
    places = [".gitignore", "a/.gitignore", "a/b/.gitignore", "b/.gitignore"]
    files, rng = plant(git, 3), random.Random(4)
    git("--literal-pathspecs", "add", "--", *rng.sample(sorted(files), 6))
    for _ in range(80):
        others = [".git/info/exclude", "../git/ignore"]
        texts = {name: "\r\n".join(random_patterns(rng)) for name in places + others}
        write(git.top, texts)
        listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        kept = set(os.fsdecode(listed).split("\0")[:-1])
        assert sent(git.top, EVERYTHING) == kept, texts


def test_a_project_inside_a_checkout_heeds_the_files_above_it(git):
    write(git.top, {".gitignore": "\ufeff.env\n/p/big\n", "p/.env": "", "p/big": "", "p/d/big": ""})
    assert sent(git.top / "p", EVERYTHING) == {"d/big"}
    assert sent(git.top / "p", PathRule("**/big", gitignore=True)) == {"d/big"}
    assert sent(git.top / "p", EVERYTHING, PathRule(".env")) == {"d/big", ".env"}
    write(git.top, {".gitignore": "*\n.env\n"})  # as in a home folder that is a checkout
    assert sent(git.top / "p", EVERYTHING) == {"big", "d/big"}


def test_no_pattern_reaches_into_a_nested_checkout_and_a_worktree_has_its_excludes(git):
    write(git.top, {".gitignore": "*.dat\n", "lib/a.dat": "", "lib/a.o": "", "b.dat": ""})
    git("init", "-q", at="lib")
    write(git.top, {"lib/.git/info/exclude": "*.o\n", ".git/info/exclude": "secret\n"})
    assert sent(git.top, EVERYTHING) == {".gitignore", "lib/a.dat"}
    git("commit", "-q", "--allow-empty", "-m", "first")
    git("worktree", "add", "-q", "../other")
    write(git.top, {"../other/secret": "", "../other/open": ""})
    assert sent(git.top.parent / "other", EVERYTHING) == {"open"}


def test_a_glob_does_not_reach_into_an_ignored_folder(tmp_path):
    write(tmp_path, {"a.py": "", "env/lib/b.py": "", "env/c.py": ""})
    assert sent(tmp_path, PathRule("**/*.py"), ignore=["env/"]) == {"a.py"}
    assert sent(tmp_path, PathRule("env/lib"), ignore=["env/**"]) == {"env/lib/b.py"}


def test_a_watch_takes_in_a_changed_ignore_file_wherever_it_is(git):
    write(git.top, {"src/a": "", "src/b": "", "src/c": ""})
    outgoing = Outgoing(tree_state(git.top), (PathRule("src", gitignore=True),), (), (), False)
    outgoing.scan()
    write(git.top, {".git/info/exclude": "a\n", "src/c": "edited"})
    assert b"src/a" not in outgoing.refresh({b"src/c"}).rows
    write(git.top, {".gitignore": "b\n"})
    assert outgoing.could_send(b".gitignore", False)
    assert set(outgoing.refresh({b".gitignore"}).rows) == {b"src", b"src/c"}


@pytest.mark.parametrize(
    ("saved", "warnings"),
    [(".env\r\n".encode("utf-16"), 1), (b"*.o\r.env\r", 1), (b"Icon[\r]\nIcon\r\r\n.env\r\n", 0)],
)
def test_an_ignore_file_that_git_cannot_read_draws_a_warning(git, saved, warnings):
    write(git.top, {".gitignore": saved, ".env": ""})
    notes = Outgoing(tree_state(git.top), (EVERYTHING,), (), (), False).source.notes
    assert ["UTF-8" in note for note in notes] == [True] * warnings


def test_many_stars_do_not_backtrack():
    assert Patterns([b"*a" * 40 + b"*b"]).verdict(b"a" * 200, False) is None


@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_the_index_tells_which_files_are_executable(git, version):
    long = "p/" + "n" * 200
    write(git.top, dict.fromkeys([long, "p/plain", "p/run", "outside", "later", "p/lib/x"], ""))
    git("init", "-q", "--object-format=sha1", at="p/lib")
    git("add", "--chmod=+x", "x", at="p/lib")
    git("commit", "-q", "-m", "first", at="p/lib")
    git("add", "--chmod=+x", long, "p/run", "outside")
    git("add", "p/plain", "p/lib")
    git("update-index", "--index-version", version)
    if version != "2":
        git("add", "--intent-to-add", "later")
    found = git_index.executables(os.fsencode(git.top / "p"))
    assert found == {long[2:].encode(), b"run", b"lib/x"}
