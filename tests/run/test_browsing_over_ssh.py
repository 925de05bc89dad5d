"""What `ls`, `cat` and `metrics` cost on a real link, and how they outlast its cuts."""

import json
import random

import pytest

from tests.support import wait_until
from tests.support.link import Profile
from tests.support.rig import Rig

REMOTE = "[remote]\nhost = far\ndir = w\nbackend = builtin\nconnections = 1\n"
TEXT = "".join(f"{random.Random(n).getrandbits(128):032x}\n" for n in range(20_000))


@pytest.fixture(scope="module")
def warm():
    with Rig() as rig:
        (rig.work / "job.desc").write_text(REMOTE)
        (rig.far_home / "text").write_text(TEXT)
        succeed(rig, "rvce cat '~/text' --head 1")
        yield rig


@pytest.fixture
def rig(warm):
    yield warm
    warm.link.profile, warm.link.cut_every, warm.link.refuse = Profile(), None, False


def succeed(rig, command):
    cost = rig.measure(command, 120)
    assert cost.code == 0, cost.err
    return cost


def test_only_the_part_crosses_and_it_is_compressed(rig):
    part = succeed(rig, "rvce cat '~/text' --tail 3")
    assert part.out == TEXT[-99:]
    assert part.bytes < 900
    whole = succeed(rig, "rvce cat '~/text'")
    assert whole.out == TEXT
    assert whole.bytes < 0.6 * len(TEXT)
    assert part.connections == whole.connections == 0


def test_cat_and_ls_go_on_from_where_they_were_cut(rig):
    (folder := rig.far_home / "many").mkdir()
    for name in (names := TEXT.split()[:6000]):
        (folder / name).touch()
    rig.link.profile, rig.link.cut_every = Profile(20_000, 2), 60_000
    cost = succeed(rig, "rvce cat '~/text'")
    assert cost.out == TEXT
    assert cost.connections > 4
    assert cost.bytes < len(TEXT)
    cost = succeed(rig, "rvce ls '~/many' --json")
    assert [it["path"] for it in json.loads(cost.out)] == [f"~/many/{it}" for it in sorted(names)]
    assert cost.connections > 1


@pytest.mark.parametrize(
    ("options", "becomes", "is_cut", "printed"),
    [
        ("", TEXT + "more\n", True, TEXT + "more\n"),
        ("--tail 19999", TEXT + "more\n", True, TEXT[33:]),
        ("", TEXT + "more\n", False, TEXT),
        ("", TEXT.upper(), True, None),
        ("", TEXT.upper(), False, None),
        ("", TEXT[:50], False, None),
    ],
    ids=["grown, cut", "tail grown, cut", "grown", "rewritten, cut", "rewritten", "truncated"],
)
def test_a_file_may_grow_under_cat_but_not_change(rig, options, becomes, is_cut, printed):
    (path := rig.far_home / "live").write_text(TEXT)
    rig.link.profile = Profile(800, 2)
    with rig.start(f"rvce cat '~/live' {options}") as cat:
        first = cat.stdout.read(100)
        with path.open("r+") as file:
            file.write(becomes)
            file.truncate()
        if is_cut:
            rig.link.cut()
        rig.link.profile = Profile()
        out, err = first + cat.stdout.read(), cat.stderr.read()
    assert ("reconnecting" in err) == is_cut
    if printed:
        assert (cat.returncode, out == printed) == (0, True), err
    else:
        assert cat.returncode == 125
        assert "changed while it was being read" in err
        assert TEXT.startswith(out) or not is_cut


def test_only_new_points_cross_and_a_whole_history_needs_no_link(rig):
    def points():
        cost = succeed(rig, "rvce metrics --csv")
        return [row.rpartition(",")[2] for row in cost.out.splitlines()[1:]], cost

    def describe(settings):
        (rig.work / "job.desc").write_text(
            f"{REMOTE}{settings}[metrics]\nx = (.+)\n[run]\nhead -n 1999 ~/text\n"
            "until [ -e ~/gate ]; do sleep 0.05; done; seq 5"
        )

    describe("")
    succeed(rig, "rvce run --detach")
    wait_until(lambda: points()[0] == TEXT.split()[:1999])
    rig.link.refuse = True
    rig.link.cut()
    describe("retry-for = 1s\n")
    assert rig.measure("rvce metrics --csv -f job.desc").code == 75

    rig.link.refuse = False
    (rig.far_home / "gate").touch()
    succeed(rig, "rvce wait 1")
    thinned, cost = points()
    assert thinned == [*TEXT.split()[:1999:2], "1", "2", "4", "5"]
    assert cost.bytes < 1200

    rig.link.refuse = True
    rig.link.cut()
    kept, cost = points()
    assert kept == thinned
    assert "as it was last known" in cost.err
