import random

import pytest

from tests.support.pair import Pair


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


@pytest.fixture
def rng():
    return random.Random(7)
