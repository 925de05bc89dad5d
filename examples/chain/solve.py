"""Explicit diffusion. On SIGUSR1 it saves its state and exits; started again, it goes on."""

import json
import signal
import sys
import time
from pathlib import Path

asked_to_stop: list[int] = []
signal.signal(signal.SIGUSR1, lambda number, _: asked_to_stop.append(number))

saved, last = Path("state.json"), int(sys.argv[1])
start = [0, json.loads(Path("mesh.json").read_text())]
step, heat = json.loads(saved.read_text()) if saved.exists() else start
print(f"starting at step {step}")
while step < last and not asked_to_stop:
    padded = [heat[0], *heat, heat[-1]]
    heat = [(padded[n] + 2 * padded[n + 1] + padded[n + 2]) / 4 for n in range(len(heat))]
    step += 1
    time.sleep(0.05)  # in place of a large mesh

# By rename, so that being killed here leaves the last state whole.
draft = saved.with_suffix(".new")
draft.write_text(json.dumps([step, heat]))
draft.rename(saved)
