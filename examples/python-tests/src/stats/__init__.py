"""Statistics of a stream, in one pass."""


def mean_and_variance(values):
    """By Welford's method, which stays accurate when the values are large and close together."""
    count, mean, squares = 0, 0.0, 0.0
    for count, value in enumerate(values, 1):
        step = value - mean
        mean += step / count
        squares += step * (value - mean)
    if count < 2:
        raise ValueError("a variance needs two values")
    return mean, squares / (count - 1)
