import sys

import pytest

from tests.support import packages
from tests.support.site import Site


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with packages.Index(tmp_path_factory.mktemp("index")) as index:
        for version in ("1", "2"):
            code = f"VERSION = {version!r}\ndef main(): print('tool', VERSION)\n"
            index.add("lib", version, files={"lib.py": code}, scripts="tool = lib:main")
        index.add("backend", "1", files={"backend.py": packages.BACKEND})
        yield index


@pytest.fixture(scope="session")
def pips(tmp_path_factory):
    """Shared by the tests' homes, so that pip's byte code is compiled but once."""
    return tmp_path_factory.mktemp("pips")


@pytest.fixture
def online(box, index, pips):
    """A far end that reaches the index."""
    packages.only_from(index.url, box.env, box.home)
    (box.home / ".bash_profile").write_text(f'PATH="{sys.base_prefix}/bin:$PATH"\n')
    (box.home / ".rvce/python").mkdir(parents=True)
    (box.home / ".rvce/python/pips").symlink_to(pips)
    return Site(box)
