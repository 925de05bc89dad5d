"""Fitting a line by gradient descent, with checkpoints: python3 train.py EPOCHS."""

import json
import os
import signal
import sys
import time
from pathlib import Path

CHECKPOINT = Path("checkpoints/last.json")
points = [
    tuple(map(float, line.split())) for line in Path("data/points.txt").read_text().splitlines()
]
state = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else {"epoch": 0, "slope": 0.0}
asked = []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))


def save() -> None:
    Path("checkpoint.tmp").write_text(json.dumps(state))
    os.replace("checkpoint.tmp", CHECKPOINT)  # so that nobody ever sees half of one


print(f"starting at epoch {state['epoch']}", flush=True)
with open("logs/train.log", "a") as log:
    while state["epoch"] < int(sys.argv[1]) and not asked:
        errors = [(x, state["slope"] * x - y) for x, y in points]
        state["slope"] -= 0.002 * sum(x * error for x, error in errors)
        state["epoch"] += 1
        loss = sum(error**2 for _, error in errors) / len(errors)
        print(f"epoch {state['epoch']} loss: {loss:.5f}", file=log, flush=True)
        time.sleep(0.1)  # as if it were hard
        if state["epoch"] % 10 == 0:
            save()
save()
