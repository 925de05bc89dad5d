"""The dashboard in Chromium."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, page  # noqa: F401
from tests.support.slurm import Sandbox
from tests.support.web import Ui

expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def tab(page, ui):  # noqa: F811
    refused = []
    page.on("console", lambda note: "Content Security" in note.text and refused.append(note.text))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(ui.link)
    expect(page.locator("#link")).to_have_text("link up")
    yield page
    assert refused == []


def row(tab, id):
    return tab.locator(f"tr[data-job='{id}']")


def test_jobs_are_shown_filtered_and_controlled_together(ui, tab):
    assert "token" not in tab.url
    sections = {"run": "echo stage: mesh loss 0.5; sleep 600"}
    sections["metrics"] = {"stage": r"stage: (\w+)", "loss": r"loss (\S+)"}
    first, second = (ui.submit(sections | {"job": {"name": f"pair-{n}"}}) for n in (1, 2))
    later = ui.submit({"job": {"name": MARKUP, "after": first}, "run": "true"})
    for words in ("running", "mesh", "loss 0.5"):
        expect(row(tab, first)).to_contain_text(words)
    expect(row(tab, later)).to_contain_text(f"waits for job {first}")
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


def test_a_jobs_page_has_its_live_log_steps_history_results_and_replay(site, ui, tab):
    steps = {
        "step talk": f"echo 'early (1)'; seq 300; echo '{MARKUP}'; printf '10%%\\r\\033[1m99%%\\n'",
        "step linger": "until [ -e go ]; do sleep 0.1; done; echo bye | tee result.txt",
    }
    id = ui.submit(steps | {"trace": "processes", "fetch": "result.txt"})
    row(tab, id).locator("a").click()
    log = tab.get_by_label("Log", exact=True)
    expect(log.locator("div", has_text="99%")).to_have_text("99%")
    expect(log).to_contain_text(MARKUP)
    expect(tab.locator("tr", has_text="linger")).to_contain_text("running")
    (site.workspace / "go").touch()
    expect(log).to_contain_text("bye")
    expect(tab.locator("td", has_text="result.txt")).to_be_visible()
    expect(tab.locator(".history")).to_contain_text("by token/dashboard")

    tab.reload()
    expect(log).to_contain_text("bye")
    expect(log).not_to_contain_text("early")
    tab.get_by_label("Search the log").fill("EARLY (")
    expect(log).to_have_text("early (1)")
    expect(log.locator("mark")).to_have_text("early (")

    with tab.expect_download() as download:
        tab.get_by_role("button", name="Download").click()
    with tarfile.open(download.value.path()) as tar:
        assert f"job-{id}/files/result.txt" in tar.getnames()
    tab.get_by_role("button", name="Replay").click()
    expect(tab.frame_locator("iframe").locator("#job")).to_contain_text(id)
    assert tab.frames[1].evaluate("origin") == "null"


def test_a_sweep_is_a_table_that_sorts_by_number(ui, tab):
    sweep = {"sweep": {"n": [3, 10, 2]}, "metrics": {"cost": r"cost (\d+)"}}
    id = ui.submit(sweep | {"run": "echo cost $((n * n))"})
    row(tab, id).locator("a").click()
    costs = tab.locator("td.metric")
    expect(costs).to_have_text(["9", "100", "4"])
    for order in (["4", "9", "100"], ["100", "9", "4"]):
        tab.get_by_role("button", name="cost").click()
        expect(costs).to_have_text(order)
    tab.get_by_role("link", name=f"{id}_2").click()
    expect(tab.get_by_label("Log", exact=True)).to_have_text("cost 100")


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


def test_an_admin_switches_queues_and_a_viewer_only_looks(site, ui, tab):
    tab.get_by_role("link", name="Hosts and queues").click()
    expect(tab.locator(".meter").first).to_contain_text("of 8")
    spare = tab.locator("tr[data-queue=spare]")
    spare.get_by_role("button", name="Stop").click()
    expect(spare).to_contain_text("stopped")

    tab.evaluate("localStorage.clear()")
    tab.reload()
    tab.get_by_label("Token").fill("rvce_wrong")
    tab.keyboard.press("Enter")
    expect(tab.locator(".problem")).to_contain_text("not valid")
    tab.get_by_label("Token").fill(ui.token("viewer", "onlooker"))
    tab.keyboard.press("Enter")
    expect(spare).to_contain_text("stopped")
    expect(spare.get_by_role("button")).to_have_count(0)
    site.rvce("token", "revoke", "onlooker")
    expect(tab.locator(".problem")).to_contain_text("has ended")


def test_on_slurm_it_shows_jobs_and_names_a_node_that_is_down(box, page):  # noqa: F811
    box.describe("[remote]\nbackend = slurm\n")
    with Sandbox(nodes=2) as slurm:
        box.env |= slurm.env
        slurm.kill_node("n2", tell=True)
        with Ui(box) as ui:
            page.goto(ui.link)
            expect(page.locator(".banner.failed")).to_contain_text("1 host down: n2")
            id = ui.submit("[run]\ntrue")
            expect(row(page, id)).to_contain_text("success")
            expect(row(page, id)).to_contain_text("n1")
