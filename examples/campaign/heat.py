"""Heat spreading along a rod: python3 heat.py MESH ALPHA STEPS."""

import sys
from array import array
from pathlib import Path

mesh, alpha, steps = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
rod = [float(word) for word in mesh.read_text().split()]
with open("out/history.f64", "wb") as history, open("out/residual.log", "w") as log:
    for step in range(steps):
        inner = (rod[at : at + 3] for at in range(len(rod) - 2))
        new = [rod[0], *(b + alpha * (a - 2 * b + c) for a, b, c in inner), rod[-1]]
        residual, rod = max(abs(a - new[at]) for at, a in enumerate(rod)), new
        array("d", rod).tofile(history)
        if step % 100 == 0:
            print(f"step {step} residual = {residual:.3e}", file=log, flush=True)
Path("out/summary.txt").write_text(f"alpha {alpha} peak {max(rod):.4f}\n")
