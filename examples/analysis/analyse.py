"""Estimate a half-life from counts over time, with a bootstrap confidence interval."""

import csv
import math
import random
import sys


def half_life(readings):
    """From a least-squares line through the logarithms of the counts."""
    mean_time = sum(time for time, _ in readings) / len(readings)
    rise = sum((time - mean_time) * math.log(count) for time, count in readings)
    run = sum((time - mean_time) ** 2 for time, _ in readings)
    return -math.log(2) * run / rise


def main(table, resamples, summary):
    with open(table, newline="") as file:
        readings = [(float(row["seconds"]), float(row["counts"])) for row in csv.DictReader(file)]
    print(f"fitting {len(readings)} readings, {resamples} times over")
    draw = random.Random(1)
    fits = sorted(half_life(draw.choices(readings, k=len(readings))) for _ in range(int(resamples)))
    low, high = fits[len(fits) // 40], fits[-len(fits) // 40]
    with open(summary, "w") as file:
        print(f"half-life: {half_life(readings):.1f} s (95%: {low:.1f} to {high:.1f})", file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
