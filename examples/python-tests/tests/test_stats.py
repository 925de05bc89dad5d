import pytest
from stats import mean_and_variance


@pytest.mark.parametrize("offset", [0, 1e9])
def test_an_offset_leaves_the_variance_alone(offset):
    mean, variance = mean_and_variance(offset + value for value in (4, 7, 13, 16))
    assert (mean, variance) == pytest.approx((offset + 10, 30))


def test_one_value_is_too_few():
    with pytest.raises(ValueError, match="two values"):
        mean_and_variance([1])
