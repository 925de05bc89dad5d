"""The dashboard in Chromium, over a real sshd at 56 kbit/s, with 100 jobs in flight.

Each delay runs from the moment that a job is told to end or to print, to the moment that the page
shows it. Both ends share this machine's clock.
"""

from __future__ import annotations

import os
import random
import statistics
import time
from collections.abc import Iterator

from playwright.sync_api import Page

from tests.support import wait_until
from tests.support.browser import chromium
from tests.support.link import PROFILES
from tests.support.rig import HOST, Rig
from tests.support.web import Ui

JOBS, RUNNING, SAMPLES, IDLE = 100, 60, 12, 60
DESCRIPTION = f"""
[remote]
host = {HOST}
dir = work
backend = builtin
[params]
n = 0
[job]
name = case-${{n}}
[run]
mkfifo orders-$RVCE_JOB_ID
exec 0<> orders-$RVCE_JOB_ID
while read -r line && [ "$line" != end ]; do echo "$line"; done
"""
# The page itself notes the time, so that the browser driver's polling is not counted.
NOTE = """([selector, text, least]) => {
  window.shownAt = null;
  new MutationObserver((_, observer) => {
    const found = [...document.querySelectorAll(selector)];
    if (found.filter((it) => it.textContent.includes(text)).length < least) return;
    observer.disconnect();
    window.shownAt = Date.now() / 1000;
  }).observe(document.body, { subtree: true, childList: true, characterData: true });
}"""


def delay(rig: Rig, page: Page, jobs: list[int], order: str, *sign: str | int) -> float:
    pipes = [rig.far_home / "work" / f"orders-{job}" for job in jobs]
    wait_until(lambda: all(map(os.path.exists, pipes)))
    time.sleep(random.random() / 2)  # so as not to fall into step with any timer
    page.evaluate(NOTE, sign)
    began = time.time()
    for pipe in pipes:
        pipe.write_text(f"{order}\n")
    return page.wait_for_function("() => window.shownAt", polling=100).json_value() - began


def spread(delays: list[float]) -> str:
    return f"{statistics.median(delays):.2f} s median, {max(delays):.2f} s worst"


def fill(rig: Rig) -> None:
    (rig.work / "job.desc").write_text(DESCRIPTION)
    (rig.work / "queues.yaml").write_text(f"resources: {{cpus: {RUNNING}}}\n")
    applied = rig.measure("rvce queue apply queues.yaml")
    assert applied.code == 0, applied.err
    with Ui(rig) as ui:
        batch = [{"params": {"n": n}} for n in range(JOBS + SAMPLES)]
        ui.owner.post("/jobs/batch", json=batch, timeout=900).raise_for_status()
        ui.await_state(RUNNING, "running")
    for seen in rig.work.glob(".rvce/ui/seen-*"):
        seen.unlink()


def rows(rig: Rig, page: Page) -> Iterator[tuple[str, str, str]]:
    link = rig.link
    link.profile, before, began = PROFILES["dialup"], link.total, time.monotonic()
    with Ui(rig) as ui:
        page.goto(ui.link)
        page.wait_for_selector("#link.succeeded")
        cost = f"{time.monotonic() - began:.1f} s, {link.total - before:,} B"
        yield "from `rvce ui` to every job on the page, on a kept link", cost, ""

        ends = [
            delay(rig, page, [job], "end", f"tr[data-job='{job}']", "success", 1)
            for job in range(1, SAMPLES + 1)
        ]
        yield "a job's end shows", spread(ends), "2 s"

        page.goto(f"{ui.url}/#/jobs/{RUNNING}")
        page.wait_for_selector(".history li")
        delay(rig, page, [RUNNING], "first", ".log", "first", 1)
        lines = [f"line {number}." for number in range(SAMPLES)]
        shown = [delay(rig, page, [RUNNING], line, ".log", line, 1) for line in lines]
        yield "a log line shows", spread(shown), "2 s"

        before = link.total
        page.wait_for_timeout(IDLE * 1000)
        yield "an idle minute, with a live log open", f"{link.total - before:,} B", "1,000 B"

        page.goto(f"{ui.url}/#/jobs")
        many = list(range(SAMPLES + 1, SAMPLES + 21))
        burst = delay(rig, page, many, "end", "tr[data-job]", "success", SAMPLES + len(many))
        yield f"{len(many)} jobs end at once, and all show", f"{burst:.2f} s", "2 s"


def main() -> None:
    random.seed(1)
    print("| what | measured | target |\n|---|---|---|")
    with Rig() as rig, chromium() as browser:
        fill(rig)
        page = browser.new_page()
        page.set_default_timeout(120_000)
        for row in rows(rig, page):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
