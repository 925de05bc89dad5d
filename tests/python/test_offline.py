"""A far end with no pip, no ensurepip and no index, behind a real sshd."""

import json
import os
import random
import shutil
import socket
import sysconfig
from pathlib import Path

import pytest

from rvce.client.python.download import Downloader
from rvce.client.python.supply import Supplier
from rvce.client.remote.session import Session
from rvce.core.errors import NotAllowedError, RvceError
from rvce.core.messages.python import Target
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec
from rvce.core.python.recipe import Recipe
from tests.support import packages
from tests.support.link import Profile
from tests.support.rig import Rig

EXAMPLE = Path(__file__).parents[2] / "examples/python-tests"
REMOTE = "host = far\nbackend = builtin"


@pytest.fixture(scope="module")
def bare(index, tmp_path_factory):
    index.add_pip()
    python = packages.bare_python(tmp_path_factory.mktemp("python"))
    with Rig(str(python)) as rig:
        packages.only_from(index.url, rig.env, rig.home)
        rig.far_profile = f"export PATH={python}:/usr/bin:/bin PIP_CONFIG_FILE=/dev/null"
        yield rig


@pytest.fixture
def firewall(bare):
    """The far end's index. It refuses connections, or after `listen` never answers them."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}/"
        settings = f"{bare.far_profile} PIP_COMPILE=0 PIP_INDEX_URL={url}\n"
        (bare.far_home / ".bash_profile").write_text(settings)
        yield port


def succeed(rig, command):
    cost = rig.measure(command, 250)
    assert cost.code == 0, cost.err
    return cost


def test_the_example_and_what_init_makes_of_it(bare, firewall, index):
    firewall.listen()
    index.add_installed("pytest")
    shutil.copytree(EXAMPLE, folder := bare.work / "example")
    text = (folder / "job.desc").read_text()
    (folder / "job.desc").write_text(text.replace("host = local", REMOTE))
    first = succeed(bare, "cd example; rvce run")
    assert "3 passed" in first.out
    assert "sending pip to far, " in first.err
    assert "sending 5 Python packages to far, " in first.err
    assert (folder / "report.xml").exists()

    succeed(bare, "cd example; rm job.desc; rvce init")
    text = (folder / "job.desc").read_text()
    (folder / "job.desc").write_text(text.replace("host = local", REMOTE))
    assert "3 passed" in succeed(bare, "cd example; rvce run").out


def test_wheels_cross_once_through_cuts_and_before_a_detach(bare, firewall, index):
    index.add("big", "1", files={"big.bin": random.Random(1).randbytes(2 << 20)})
    index.add_source("old", "1")
    (folder := bare.work / "cut").mkdir()
    (folder / "src").mkdir()
    (folder / "src/app.py").write_text("import old; print(old.VERSION)")
    (folder / "pyproject.toml").write_text(packages.BUILT_BY_BACKEND)
    (folder / "META").write_text(packages.metadata("app", "1", ["big", "old"]))
    text = f"[remote]\n{REMOTE}\n[send]\n.\n[python]\nproject = .\n[run]\npython -m app\n"
    (folder / "job.desc").write_text(text)
    bare.link.cut()
    bare.link.profile, bare.link.cut_every = Profile(20_000, 2), 1 << 20
    sent = succeed(bare, "cd cut; rvce run --detach")
    bare.link.profile, bare.link.cut_every = Profile(), None
    assert sent.err.count("sending 3 Python packages to far, 2.0 MiB") == 1
    assert "going on with " in sent.err
    assert sent.connections > 2
    assert sent.bytes < (3 << 20) + (2 << 20) * ("sending pip" in sent.err)
    assert succeed(bare, "cd cut; rvce resume").out == "1\n"

    text = f"[remote]\n{REMOTE}\n[python]\npackages = big, lib==1\n[run]\ntool"
    (folder / "job.desc").write_text(text)
    more = succeed(bare, "cd cut; rvce run")
    assert more.out == "tool 1\n"
    assert "it has the other 1 already" in more.err
    assert more.bytes < 30_000

    succeed(bare, "cd cut; rvce server clean")
    assert list(bare.far_home.glob(".rvce/python/wheels/*/big-*"))
    removed = json.loads(succeed(bare, "cd cut; rvce server clean --older-than 0s --json").out)
    assert {"environment", "wheel"} <= {it["kind"] for it in removed["removed"]}
    assert not list(bare.far_home.glob(".rvce/python/wheels/*/big-*"))


def test_wheels_are_chosen_by_the_far_ends_tags_and_markers(index, tmp_path, monkeypatch):
    own = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    needs = ["lib==1 ; platform_machine == 'riscv64'", "absent ; python_version > '3.9'"]
    for tag in ("cp39-cp39-linux_riscv64", "cp310-cp310-linux_riscv64", f"py3-none-{own}"):
        index.add("native", "1", tag=tag, requires=needs)
    env = dict(os.environ)
    packages.only_from(index.url, env, tmp_path)
    monkeypatch.setattr(os, "environ", env)
    markers = {"platform_machine": "riscv64", "python_version": "3.9"}
    target = Target("id", "3.9.18", "cp", ("cp39",), ("linux_riscv64",), markers)
    downloader = Downloader(target, tmp_path, tmp_path, pytest.fail)
    install, _ = downloader.packages(Recipe(packages=("native",)), pytest.fail, None)
    names = {name.partition("/")[2] for name in install}
    assert names == {"native-1-cp39-cp39-linux_riscv64.whl", "lib-1-py3-none-any.whl"}
    with pytest.raises(RvceError, match="No matching distribution found for absent"):
        downloader.packages(Recipe(packages=("absent",)), pytest.fail, None)


def test_nothing_is_downloaded_here_for_somebody_else(tmp_path):
    supplier = Supplier(
        Session(RemoteSettings("far")), tmp_path, JobSpec(), pytest.fail, None, "bot"
    )
    with pytest.raises(NotAllowedError, match="may run their code"):
        supplier._download(Target("id", "3.11"), "recipe", tmp_path)


def test_a_variable_has_the_jobs_value_wherever_the_download_is(bare, firewall):
    (folder := bare.work / "variable").mkdir()
    (folder / "r.txt").write_text("lib==${V}")
    text = f"[remote]\n{REMOTE}\n[python]\nrequirements = r.txt\n[run]\ntool\n"
    (folder / "job.desc").write_text(text)
    assert "use ${V}, which the job" in bare.measure("cd variable; V=1 rvce run", 250).err
    (folder / "job.desc").write_text(f"{text}[params]\nV = 1")
    assert succeed(bare, "cd variable; V=2 rvce run").out == "tool 1\n"
    assert succeed(bare, "cd variable; rvce run --set V=2").out == "tool 2\n"


def test_a_path_at_the_far_end_is_not_opened_here(tmp_path):
    downloader = Downloader(Target("id", "3.11"), tmp_path, tmp_path, pytest.fail)
    with pytest.raises(RvceError, match="`b @ file:///w/b` names a path at the far end"):
        downloader.packages(Recipe(requirements=("b @ file:///w/b",)), pytest.fail, None)
