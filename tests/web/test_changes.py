"""Only changes cross the link, and the last known state outlasts it."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from rvce.core.messages.changes import Patch
from rvce.core.model.status import JobStatus, State
from rvce.core.storage import records
from tests.support import wait_until
from tests.support.browser import browser, page  # noqa: F401
from tests.support.link import PROFILES
from tests.support.rig import HOST, Rig
from tests.support.web import Ui

expect.set_options(timeout=60_000)
words = st.sampled_from(["", "a", "b"])
statuses = st.builds(
    JobStatus,
    id=st.just("1"),
    state=st.sampled_from(State),
    reason=words,
    exit_code=st.sampled_from([None, 0, 1]),
    attempt=st.integers(1, 2),
    stage=st.none() | words,
    metrics=st.dictionaries(words, words),
)


@given(st.none() | statuses, statuses)
def test_a_patch_turns_the_old_row_into_the_new(old, new):
    patch = records.loads(Patch, records.dumps(Patch.between(old, new)))
    assert patch.applied_to(old) == new


def test_a_patch_has_only_what_changed():
    old = JobStatus("1", State.QUEUED, "needs 1 CPU", name="long" * 20)
    patch = Patch.between(old, replace(old, state=State.RUNNING, reason=""))
    assert records.dumps(patch) == b'{"job":{"id":"1","state":"running"},"reset":["reason"]}'


@pytest.fixture
def rig():
    with Rig() as made:
        remote = f"[remote]\nhost = {HOST}\nbackend = builtin\nretry-for = 2s\n"
        (made.work / "job.desc").write_text(remote)
        yield made


def test_an_outage_shows_the_last_state_and_its_age_and_loses_nothing(rig, page):  # noqa: F811
    badge, banner = page.locator("tr[data-job] .badge"), page.locator(".banner")
    with Ui(rig) as ui:
        id = ui.submit("[run]\nuntil [ -e ~/go ]; do sleep 0.1; done")
        page.goto(ui.link)
        expect(badge).to_have_text("running")
        rig.link.refuse = True
        rig.link.cut()
        expect(page.locator("#link")).to_have_text("link down")
        expect(banner).to_contain_text("the last known state, from ")
        assert ui.client().get("/health").json()["link"] == "down"
        assert "rvce_link_up 0" in ui.owner.get("/metrics").text
        refused = ui.owner.post("/jobs", json={"description": "[run]\ntrue"})
        assert (refused.status_code, refused.json()["error"]["kind"]) == (503, "link")
    expect(banner).to_contain_text("rvce ui has stopped")
    (rig.far_home / "go").touch()

    with Ui(rig) as ui:
        page.goto(ui.link)
        expect(banner).to_contain_text(f"The link to {HOST} is down")
        expect(badge).to_have_text("running")
        rig.link.refuse = False
        page.evaluate("document.querySelector('.banner button')?.click()")
        expect(badge).to_have_text("success")
        expect(banner).to_have_count(0)
        assert rig.measure("rvce resume").code == 0
        assert [job["id"] for job in ui.owner.get("/jobs").json()] == [id]


def test_a_row_crosses_once_even_across_a_cut(rig):
    def held():
        return ui.owner.get("/metrics").text.partition('rvce_jobs{state="held"} ')[2][:1]

    with Ui(rig) as ui:
        noise = random.Random(1).randbytes(20_000).hex()
        large = ui.submit({"params": {"noise": noise}, "job": {"hold": True}, "run": "true"})
        small = ui.submit({"job": {"hold": True}, "run": "true"})
        wait_until(lambda: held() == "2")
        before, connections = rig.link.down, rig.link.connections
        rig.link.cut()
        for id, left in [(small, "1"), (large, "0")]:
            ui.owner.post("/ui/control", json={"verb": "stop", "ids": [id]}).raise_for_status()
            wait_until(lambda left=left: held() == left)
        assert rig.link.connections > connections
        assert rig.link.down - before < 10_000  # a login, and not the row's 20,000 bytes


def test_a_slow_download_shows_its_progress_until_it_is_cancelled_or_ends(rig, page):  # noqa: F811
    with Ui(rig) as ui:
        (rig.work / "big.desc").write_text(
            f"[remote]\nhost = {HOST}\nbackend = builtin\n"
            "[run]\nhead -c 3000000 /dev/urandom > big\n[fetch]\nbig"
        )
        assert rig.measure("rvce run --detach big.desc").code == 0
        ui.await_state(1, "success")
        page.goto(ui.link)
        page.locator("tr[data-job] a").click()
        expect(page.get_by_role("button", name="big")).to_be_visible()
        rig.link.profile = PROFILES["satellite"]
        action, download = page.locator("#actions"), page.get_by_role("button", name="Download")
        download.click()
        expect(action).to_contain_text(re.compile(r"Downloading job 1….* KiB of 2\.9 MiB"))
        expect(download).to_have_attribute("aria-busy", "true")
        action.get_by_role("button", name="Cancel").click()
        expect(action).to_be_empty()
        wait_until(lambda: not (rig.work / ".rvce/ui/archives.claim").exists())
        assert rig.link.down < 2_000_000
        rig.link.profile = PROFILES["open"]
        with page.expect_download() as saved:
            download.click()
        assert saved.value.path().stat().st_size > 3_000_000
        expect(action).to_be_empty()


def test_a_curves_points_cross_once(rig):
    run = "seq -f 'loss %g' 1500 | shuf; until [ -e ~/go ]; do sleep 0.1; done; echo loss 0"

    def points():
        curves = ui.owner.get(f"/ui/curves?job={id}").json()
        return len(curves[0]["points"]) if curves else 0

    with Ui(rig) as ui:
        id = ui.submit({"run": run, "metrics": {"loss": r"loss (\d+)"}})
        wait_until(lambda: points() == 1500)
        (rig.far_home / "go").touch()
        wait_until(lambda: 'rvce_jobs{state="success"} 1' in ui.owner.get("/metrics").text)
        before = rig.link.down
        assert points() == 1501
        assert rig.link.down - before < 1500
