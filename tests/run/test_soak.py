import pytest

from benchmarks import soak


@pytest.mark.timeout(900)
def test_a_short_soak():
    fired = soak.soak(faults=40, seed=2).fired
    assert fired.total() >= 40
    assert {"cut", "client", "agent"} <= {kind for kind, count in fired.items() if count}


def test_the_soak_notices_missing_output():
    assert soak.covers(["ab", "bcd", "", "e"], "abcde")
    assert not soak.covers(["ab", "de"], "abcde")
    assert not soak.covers(["abcd"], "abcde")
