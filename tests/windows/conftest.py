import tempfile
from pathlib import Path

import pytest

from tests.support.wine import WindowsCampaign, Wine


@pytest.fixture(scope="module")
def wine():
    machine = Wine(Path(tempfile.mkdtemp(prefix="wine-")))
    yield machine
    machine.close()


@pytest.fixture
def p(wine):
    with WindowsCampaign(wine) as campaign:
        yield campaign
