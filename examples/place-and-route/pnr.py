"""A toy that stands in for a licensed place-and-route tool.

usage: pnr.py place UTILIZATION SEED | cts | route | signoff CLOCK_NS

Each stage reads the design that the one before it left in work/, and the last writes reports/.
"""

import json
import math
import random
import sys
from pathlib import Path

CELLS, MOVES = 150, 20_000
DESIGN = Path("work/design.json")


def length(net, places):
    xs, ys = [places[cell][0] for cell in net], [places[cell][1] for cell in net]
    return max(xs) - min(xs) + max(ys) - min(ys)


def place(utilization, seed):
    """Simulated annealing on a square grid, which is fuller at a higher utilization."""
    netlist, rng = random.Random(0), random.Random(seed)
    nets = [[cell, *netlist.sample(range(max(0, cell - 12), cell), 2)] for cell in range(2, CELLS)]
    side = math.ceil(math.sqrt(CELLS / float(utilization)))
    places = rng.sample([(x, y) for x in range(side) for y in range(side)], side * side)
    touching = [[net for net in nets if site in net] for site in range(len(places))]
    for move in range(MOVES):
        a, b = rng.randrange(CELLS), rng.randrange(len(places))
        before = sum(length(net, places) for net in touching[a] + touching[b])
        places[a], places[b] = places[b], places[a]
        after = sum(length(net, places) for net in touching[a] + touching[b])
        if after - before > -4 * (1 - move / MOVES) * math.log(1 - rng.random()):
            places[a], places[b] = places[b], places[a]
    return {"side": side, "nets": nets, "places": places[:CELLS]}


def cts(design):
    centre = design["side"] / 2
    reaches = [abs(x - centre) + abs(y - centre) for x, y in design["places"][::5]]
    return design | {"skew": 0.005 * (max(reaches) - min(reaches))}


def route(design):
    """Wires take detours as the chip gets crowded."""
    straight = [length(net, design["places"]) for net in design["nets"]]
    detour = 1 + 0.05 * sum(straight) / design["side"] ** 2
    return design | {"wires": [wire * detour for wire in straight]}


def signoff(design, clock):
    slack = float(clock) - 0.5 - 0.03 * max(design["wires"]) - design["skew"]
    Path("reports").mkdir(exist_ok=True)
    Path("reports/signoff.rpt").write_text(
        f"slack {slack:.3f} ns\nwirelength {sum(design['wires']):.0f}\narea {design['side'] ** 2}\n"
    )
    return design


def main(stage, *arguments):
    print(f"stage: {stage}", flush=True)
    if stage == "place":
        design = place(*arguments)
    else:
        later = {"cts": cts, "route": route, "signoff": signoff}
        design = later[stage](json.loads(DESIGN.read_text()), *arguments)
    DESIGN.parent.mkdir(exist_ok=True)
    DESIGN.write_text(json.dumps(design))


if __name__ == "__main__":
    main(*sys.argv[1:])
