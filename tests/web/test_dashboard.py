"""The dashboard's lists, controls and reports in Chromium, on the built-in queue and on Slurm."""

import datetime
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, page  # noqa: F401
from tests.support.web import Ui
from tests.web.pages import MARKUP, backend, gate, press, row, tab, visit  # noqa: F401

# ruff: noqa: F811

# Straight into the far end's store, since 200 runs would take minutes. They are held, or the
# scheduler might run one before it is cancelled.
CANCELLED_JOBS = """
import os
from rvce.core.model.spec import JobSpec
from rvce_server.jobs.manage.control import cancel_for_a_later_run
from rvce_server.jobs.service import Jobs, new_submission
from rvce_server.store.events import Description
from rvce_server.system import login, parts
jobs = Jobs(parts.rvce_home())
spec = JobSpec(backend="builtin", workspace="/", run="true", hold=True)
for _ in range(200):
    submission = new_submission(spec, os.urandom(8).hex(), "", None)
    cancel_for_a_later_run(jobs, jobs.store.create(submission, Description(""), login.capture()).id)
"""


def test_jobs_are_shown_filtered_and_controlled_together(ui, tab):
    assert "token" not in tab.url
    sections = {"run": "echo stage: mesh loss 0.5; sleep 600"}
    sections["metrics"] = {"stage": r"stage: (\w+)", "loss": r"loss (\S+)"}
    first, second = (ui.submit(sections | {"job": {"name": f"pair-{n}"}}) for n in (1, 2))
    later = ui.submit({"job": {"name": MARKUP, "after": first}, "run": "true"})
    for words in ("running", "mesh", "loss 0.5"):
        expect(row(tab, first)).to_contain_text(words)
    expect(row(tab, later)).to_contain_text(re.compile(f"waits for job {first}|Dependency"))
    expect(row(tab, later).locator("a")).to_have_text(MARKUP)
    tab.get_by_role("button", name="waiting").click()
    expect(tab.locator("tr[data-job]")).to_have_count(1)
    tab.get_by_role("button", name="all jobs").click()
    tab.get_by_label("Filter jobs").fill("pair")
    expect(tab.locator("tr[data-job]")).to_have_count(2)
    expect(row(tab, second)).to_contain_text("running")
    for verb, state in [("Pause", "paused"), ("Resume", "running"), ("Stop", "cancelled")]:
        tab.get_by_label("Select all").check()
        tab.get_by_role("button", name=verb, exact=True).click()
        expect(tab.locator("tr[data-job] .badge")).to_have_text([state, state])
        expect(tab.get_by_label("Select all")).not_to_be_checked()


def test_failures_raise_a_banner_until_dismissed_and_are_charted(ui, tab):
    failing = ui.submit({"run": "exit 3"})
    ui.submit({"job": {"time": "1s"}, "run": "sleep 600"})
    banner = tab.locator(".banner.failed")
    expect(banner).to_contain_text("2 jobs went wrong")
    expect(banner).to_contain_text("exit code 3")
    tab.get_by_role("button", name="Dismiss").click()
    tab.reload()
    row(tab, failing).locator("a").click()
    expect(banner).to_have_count(0)
    tab.get_by_role("button", name="Run again").click()
    expect(banner).to_contain_text("1 job went wrong")
    tab.get_by_role("link", name="Reports").click()
    expect(tab.locator(".column[title*='failed 3']")).to_have_count(1)  # with the rerun


def test_an_admin_switches_queues_and_a_viewer_only_looks_until_revoked(site, slurm, ui, tab):
    id = ui.submit({"run": "true"})
    tab.get_by_role("link", name="Hosts and queues").click()
    expect(tab.locator(".meter").first).to_contain_text(re.compile("of [48]"))
    spare = tab.locator("tr[data-key=spare]")
    if slurm:
        expect(spare).to_contain_text("open")
        expect(spare.get_by_role("button")).to_have_count(0)
    else:
        spare.get_by_role("button", name="Stop").dblclick()
        expect(spare).to_contain_text("stopped")

    tab.evaluate("localStorage.clear()")
    tab.reload()
    tab.get_by_label("Token").fill("rvce_wrong")
    tab.keyboard.press("Enter")
    expect(tab.locator(".problem")).to_contain_text("not valid")
    viewer = ui.token("viewer", "onlooker")
    tab.get_by_label("Token").fill(viewer)
    tab.keyboard.press("Enter")
    expect(spare).to_contain_text("open" if slurm else "stopped")
    expect(spare.get_by_role("button")).to_have_count(0)
    visit(tab, f"jobs/{id}")
    expect(tab.get_by_role("heading", name="History")).to_be_visible()
    expect(tab.get_by_role("heading", name="Files")).to_be_hidden()
    for path in ("?path=", "/content?path=a&most=1", f"/diff?old={id}&new={id}"):
        assert ui.client(viewer).get(f"/ui/files{path}&job={id}").status_code == 403

    site.rvce("token", "revoke", "onlooker")
    for _ in ("in the open page", "after a reload"):
        expect(tab.locator(".problem")).to_have_text("The token onlooker has been revoked.")
        tab.reload()


def test_run_again_makes_one_attempt_however_often_it_is_asked(ui, tab):
    id = ui.submit({"run": "true"})
    visit(tab, f"jobs/{id}")
    expect(tab.locator(".summary .badge")).to_have_text("success")
    with tab.expect_request("**/ui/control") as asked:
        tab.get_by_role("button", name="Run again").dblclick()
    expect(tab.locator("#toasts")).to_contain_text(f"job {id}: submitted again")
    assert ui.await_state(id, "success")["attempt"] == 2
    # As from a second tab that still shows the first attempt.
    (late,) = ui.owner.post("/ui/control", json=asked.value.post_data_json).json()
    assert (late["changed"], ui.await_state(id, "success")["attempt"]) == (False, 2)


@pytest.mark.parametrize("snapshot", [True, False])
def test_ticked_runs_each_run_again_or_the_page_says_which_did_not(site, ui, tab, snapshot):
    name, ids = f"four-{snapshot}", []
    wait, go = gate(site, name)
    go.touch()
    job = {"job": {"name": name, "snapshot": snapshot}, "params": {"n": 0}, "fetch": f"{name}.txt"}
    for n in range(4):
        ids.append(ui.submit(job | {"run": f"{wait}; echo $n > {name}.txt"}, params={"n": n}))
        ui.await_state(ids[-1], "success")
    go.unlink()
    tab.get_by_label("Filter jobs").fill(name)
    expect(tab.locator("tr[data-job] .badge")).to_have_text(["success"] * 4)
    tab.get_by_label("Select all").check()
    press(tab, "Run again")
    ran = ids if snapshot else ids[:1]
    for id in ran:
        expect(row(tab, id)).to_contain_text("#2")
        expect(tab.get_by_label(f"Select job {id}", exact=True)).not_to_be_checked()
    if not snapshot:
        expect(tab.locator(".toast.failed p")).to_have_text(
            f"3 of 4 jobs were not run againjobs {', '.join(ids[1:])}: job {ids[0]} is using the "
            "same files. Run it again when that has ended."
        )
        expect(tab.locator(".tools")).to_contain_text(["3 selected"])
    go.touch()
    assert [ui.await_state(id, "success")["attempt"] for id in ids] == [
        1 + (id in ran) for id in ids
    ]


def test_the_focus_stays_on_its_job_and_a_long_name_leaves_the_state_in_sight(ui, tab):
    first = ui.submit({"job": {"name": "long-" * 39, "tags": ["x" * 60], "hold": True}, "run": ":"})
    tick = tab.get_by_label(f"Select job {first}", exact=True)
    tick.focus()
    second = ui.submit({"job": {"hold": True}, "run": "true"})
    expect(row(tab, second)).to_be_visible()
    tab.keyboard.press("Space")
    expect(tab.locator("tr.selected")).to_have_attribute("data-job", first)
    expect(tick).to_be_focused()
    for place in ("jobs", f"jobs/{first}"):
        visit(tab, place)
        for width in (320, 700, 1024):
            tab.set_viewport_size({"width": width, "height": 800})
            badge = tab.locator(f"[data-job='{first}'] .badge, .summary .badge")
            expect(badge).to_be_in_viewport(ratio=1)
            assert tab.evaluate("document.documentElement.scrollWidth") == width


def test_a_restarted_jobs_time_is_that_of_all_its_segments(ui, tab):
    job = {"time": "2s", "restarts": 1}
    id = ui.submit({"job": job, "run": "[ -e began ] || { touch began; sleep 99; }"})
    expect(row(tab, id)).to_contain_text("success")
    expect(row(tab, id).locator("td").last).to_have_text(re.compile(r"^[1-9]\d*s$"))


def test_reports_have_todays_bar_whatever_the_browsers_date_and_keep_up(ui, tab):
    tab.clock.set_system_time(datetime.datetime.now() - datetime.timedelta(days=2))
    visit(tab, "reports")
    tab.reload()
    today = tab.get_by_role("img", name="Jobs").locator(".column").last
    expect(today).to_be_attached()
    ui.await_state(ui.submit({"run": "true"}), "success")
    period = ui.owner.get("/metrics/summary").json()["periods"][-1]
    title = f"{period['start']}: succeeded {period['succeeded']},"
    expect(today).to_have_attribute("title", re.compile(title))


def test_a_failure_stays_in_sight_behind_200_newer_jobs(site, ui, page):
    failed = ui.submit({"job": {"name": "long-ago"}, "run": "exit 9"})
    ui.await_state(failed, "failed")
    subprocess.run([sys.executable, "-c", CANCELLED_JOBS], env=site.env, check=True)
    with Ui(site) as afresh:
        page.goto(afresh.link)
        expect(page.get_by_role("button", name="cancelled")).to_contain_text(re.compile(r"20\d\+"))
        expect(row(page, failed)).to_contain_text("exit code 9")
        expect(page.locator(".banner.failed")).to_contain_text(f"{failed} long-ago")
        failures = len(ui.owner.get("/jobs?state=failed,timeout").json())
        expect(page.locator(".tile.failed b")).to_have_text(str(failures))
        press(page, "Show older")
        expect(page.locator(".tile.all b")).to_have_text(str(int(failed) + 200))


@pytest.mark.parametrize("backend", ["slurm"], indirect=True)
def test_a_node_that_is_down_is_named(site, slurm, page):
    slurm.kill_node("n2", tell=True)
    with Ui(site) as ui:
        page.goto(ui.link)
        expect(page.locator(".banner.failed").first).to_contain_text("1 host down: n2")
        id = ui.submit("[run]\ntrue")
        expect(row(page, id)).to_contain_text("success")
        expect(row(page, id)).to_contain_text("n1")
