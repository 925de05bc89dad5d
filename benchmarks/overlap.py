"""Whether compressing overlaps sending: the race's lap "next release", against the link's own time.

The target is 1.4 times what the lap's bytes need on the link, plus a round trip. The ratio is the
whole command's time, less one round trip, over what the bytes need.

    python -m benchmarks.overlap                      three trees
    python -m benchmarks.overlap NAME==1.0 NAME==1.1  the files of other wheels
"""

from __future__ import annotations

import argparse
import statistics

from benchmarks.race import DESCRIPTION, PEERS, digests, lay_out, wheel_files
from tests.support.link import PROFILES
from tests.support.rig import Cost, Rig

TREES = (
    *("pygments==2.15.0", "pygments==2.17.2"),
    *("networkx==3.2.1", "networkx==3.4.2"),
    *("django==4.2", "django==5.0"),
)
RATE, ROUND_TRIP, TARGET = 64_000, 0.6, 1.4


def next_release(old: str, new: str) -> Cost:
    with Rig() as rig:
        (rig.work / "job.desc").write_text(DESCRIPTION)
        (rig.work / "src").mkdir()
        (rig.far_home / "made").mkdir()
        # The second lap has the kept connection meet the slow link before it is timed.
        for number, (wheel, link) in enumerate(
            ((old, "open"), (old, "satellite"), (new, "satellite"))
        ):
            (rig.far_home / "lap").write_text("x" * (number + 1))
            lay_out(rig.work / "src", wheel_files(wheel))
            rig.link.profile = PROFILES[link]
            cost = rig.measure(PEERS["rvce"].cycle)
            if cost.code or digests(rig.work / "src") != digests(rig.far_home / "w" / "src"):
                raise SystemExit(f"{wheel} did not arrive: {cost.err}")
        return cost


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("wheels", nargs="*", default=TREES, help="pairs of old and new")
    parser.add_argument("--runs", type=int, default=3, help="the median of so many is given")
    options = parser.parse_args()
    if len(options.wheels) % 2:
        parser.error("wheels come in pairs")
    print("| tree | measured | its bytes need | allowed | ratio (target) |\n|---|---|---|---|---|")
    for old, new in zip(options.wheels[::2], options.wheels[1::2], strict=True):
        costs = [next_release(old, new) for _ in range(options.runs)]
        size = statistics.median_low(cost.bytes for cost in costs)
        seconds = statistics.median(cost.seconds for cost in costs)
        needed = size / RATE
        ratio = (seconds - ROUND_TRIP) / needed
        print(
            f"| {old} to {new.partition('==')[2]} | {size:,} B, {seconds:.2f} s | {needed:.2f} s "
            f"| {TARGET * needed + ROUND_TRIP:.2f} s "
            f"| {ratio:.2f}x ({TARGET}x){' **missed**' * (ratio > TARGET)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
