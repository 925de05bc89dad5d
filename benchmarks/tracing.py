"""What tracing costs the MPI example, the link and the browser. It needs Open MPI and Chromium."""

from __future__ import annotations

import json
import shutil
import statistics
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from rvce.core.model import trace
from tests.support.browser import chromium
from tests.support.mpi import mpi_environment
from tests.support.rig import HOST, Cost, Rig

EXAMPLE = Path(__file__).parents[1] / "examples" / "mpi-c"
PAIRS = 9
Row = tuple[str, str, str]

# Zooms from the whole run to a few calls and out again, panning as it goes, with a frame for each.
FRAME_TIMES = """async () => {
  const canvas = document.getElementById("overlay"), box = canvas.getBoundingClientRect();
  const times = [];
  for (let frame = 0, before = performance.now(); frame < 240; frame++) {
    const place = { clientX: box.x + 300 + 2 * frame, clientY: box.y + 50, cancelable: true };
    canvas.dispatchEvent(new WheelEvent("wheel", { ...place, deltaY: frame < 120 ? -25 : 25 }));
    canvas.dispatchEvent(new PointerEvent("pointermove", place));
    await new Promise(requestAnimationFrame);
    times.push(performance.now() - before);
    before = performance.now();
  }
  return times;
}"""


def do(rig: Rig, command: str) -> Cost:
    cost = rig.measure(command)
    assert cost.code == 0, cost.err
    return cost


def describe(rig: Rig, *, traced: bool) -> None:
    text = (EXAMPLE / "job.desc").read_text().replace("host = local", f"host = {HOST}")
    if not traced:
        text = text.replace("[trace]\nprocesses\nmpi\n", "")
    settings = mpi_environment("openmpi") | {"OMPI_MCA_mpi_yield_when_idle": "0"}
    text += "[remote]\nbackend = builtin\n[env]\n"
    text += "".join(f"{name} = {value}\n" for name, value in settings.items())
    (rig.work / "job.desc").write_text(text)


def run(rig: Rig, settings: str = "", *, traced: bool) -> tuple[str, float]:
    """The job's id, and how long it ran at the far end."""
    describe(rig, traced=traced)
    job = json.loads(do(rig, f"rvce run --json {settings}").out)["job"]
    began, ended = (datetime.fromisoformat(job[key]) for key in ("started", "ended"))
    return job["id"], (ended - began).total_seconds()


def link_cost(rig: Rig, job: str) -> Row:
    (stored,) = rig.work.glob(f".rvce/traces/*/{job}.trace")
    lanes = trace.decode(stored.read_bytes()).lanes
    assert not any(lane.cut_at for lane in lanes), "every call must be in the trace"
    calls = sum(total.count for lane in lanes for total in lane.calls)
    carried = do(rig, f"rvce trace {job} --refresh --format text").bytes
    return f"on the link, SSH included: {calls:,} calls", f"{carried / calls:.2f} B each", "8 B"


def overhead(rig: Rig) -> Iterator[Row]:
    job, _ = run(rig, traced=True)  # builds the example and the tracer
    pairs = []
    for turn in range(PAIRS):
        order = (False, True) if turn % 2 else (True, False)
        pairs.append({traced: run(rig, traced=traced)[1] for traced in order})
    plain = statistics.median(pair[False] for pair in pairs)
    extra = [pair[True] / pair[False] - 1 for pair in pairs]
    spread = f"{statistics.median(extra):+.1%} ({min(extra):+.1%} to {max(extra):+.1%})"
    yield f"overhead on the example ({plain:.1f} s): median and range of {PAIRS}", spread, "3%"
    yield link_cost(rig, job)


def million(rig: Rig) -> Iterator[Row]:
    settings, calls = "--set size=16 --set steps=100000", 510_000  # on each rank
    _, plain = run(rig, settings, traced=False)
    job, traced = run(rig, settings, traced=True)
    yield "cost of recording one call", f"{(traced - plain) / calls * 1e9:.0f} ns", "none"
    yield link_cost(rig, job)
    written = do(rig, f"rvce trace {job} --output replay.html")
    page = rig.work / "replay.html"
    size = page.stat().st_size / 1e6
    yield "writing the page of a million calls", f"{written.seconds:.1f} s, {size:.1f} MB", "none"
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1440, "height": 900})
        began = time.monotonic()
        tab.goto(page.as_uri())
        tab.wait_for_selector("body[data-ready]")
        yield "opening it in Chromium", f"{time.monotonic() - began:.2f} s", "3 s"
        frames = sorted(tab.evaluate(FRAME_TIMES))
    usual, slow = frames[len(frames) // 2], frames[len(frames) * 95 // 100]
    yield "a frame while zooming: median, 95th centile", f"{usual:.0f} ms, {slow:.0f} ms", "33 ms"


def main() -> None:
    print("| Measure | Figure | Target, at most |\n|---|---|---|")
    with Rig() as rig:
        shutil.copytree(EXAMPLE, rig.work, dirs_exist_ok=True)
        for measures in (overhead, million):
            for row in measures(rig):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
