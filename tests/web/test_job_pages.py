"""The pages of a job and of a comparison in Chromium, on the built-in queue and on Slurm."""

import base64
import re
import socket
import tarfile

from playwright.sync_api import expect

from tests.support import wait_until
from tests.support.browser import browser, page  # noqa: F401
from tests.support.web import Ui
from tests.web.pages import MARKUP, backend, gate, press, row, tab, visit  # noqa: F401

# ruff: noqa: F811

SCRIPT = "<script>alert(1)</script>"
GIF = base64.b64decode("R0lGODlhAgABAIAAAP8AAAAAACwAAAAAAgABAAACAgQKADs=")  # two red pixels


def card(tab, title):
    return tab.locator("section.card", has=tab.get_by_role("heading", name=title, exact=True))


def downloaded(tab):
    with tab.expect_download() as download:
        press(tab, "Download")
    with tarfile.open(download.value.path()) as tar:
        return {it.name.partition("/")[2]: tar.extractfile(it).read() for it in tar}


def test_a_jobs_page_has_its_live_log_steps_history_results_and_replay(site, ui, tab):
    wait, go = gate(site, "log")
    steps = {
        "step talk": f"echo 'early (1)'; seq 300; echo '{MARKUP}'; printf '10%%\\r\\033[1m99%%\\n'",
        "step linger": f"{wait}; echo bye | tee result.txt",
    }
    id = ui.submit(steps | {"trace": "processes", "fetch": "result.txt"})
    row(tab, id).locator("a").click()
    log = tab.get_by_label("Log", exact=True)
    expect(log.locator("div", has_text="99%")).to_have_text("99%")
    expect(log).to_contain_text(MARKUP)
    expect(tab.locator("tr", has_text="linger")).to_contain_text("running")
    go.touch()
    expect(log).to_contain_text("bye")
    expect(card(tab, "Results")).to_contain_text("result.txt")
    expect(tab.locator(".history")).to_contain_text("by token/dashboard")

    tab.reload()
    expect(log).to_contain_text("bye")
    expect(log).not_to_contain_text("early")
    tab.get_by_label("Search the log").fill("EARLY (")
    expect(log).to_have_text("early (1)")
    expect(log.locator("mark")).to_have_text("early (")

    assert downloaded(tab)["files/result.txt"] == b"bye\n"
    press(tab, "Replay")
    expect(tab.frame_locator("iframe").locator("#job")).to_contain_text(id)
    assert tab.frames[1].evaluate("origin") == "null"


def test_a_search_counts_every_match_of_a_running_job_and_shows_no_other_line(site, ui, tab):
    wait, go = gate(site, "search")
    id = ui.submit({"run": f"seq -f 'hit %g' 1000; seq 3; {wait}; echo hit absent"})
    visit(tab, f"jobs/{id}")
    log, said = tab.get_by_label("Log", exact=True), card(tab, "Log").get_by_role("status")
    expect(log).to_contain_text("hit 1000")
    tab.get_by_label("Search the log").fill("absent")
    expect(said).to_have_text("0 matching")
    expect(log).to_be_empty()
    tab.get_by_label("Search the log").fill("hit")
    expect(said).to_have_text("1,000 matching, 200 shown")
    go.touch()
    expect(said).to_have_text("1,001 matching, 201 shown")
    press(tab, "More")
    expect(said).to_have_text("1,001 matching")


def test_a_search_covers_every_task_of_a_running_sweep(site, ui, tab):
    wait, go = gate(site, "tasks")
    id = ui.submit(
        {
            "sweep": {"n": [1, 2]},
            "metrics": {"at": "hit (300)"},
            "run": f"seq -f 'hit %g' 300; {wait}",
        }
    )
    visit(tab, f"jobs/{id}")
    expect(tab.locator("td.metric")).to_have_text(["300", "300"])
    tab.get_by_label("Search the log").fill("hit")
    expect(card(tab, "Log").get_by_role("status")).to_contain_text("600 matching, 200 shown")
    go.touch()


def test_a_download_never_has_a_later_jobs_file_and_says_what_it_lacks(ui, tab):
    job = {"fetch": "same.txt\nown.txt  optional=yes"}
    first = ui.submit(job | {"run": "echo first | tee own.txt > same.txt"})
    ui.await_state(first, "success")
    visit(tab, f"jobs/{first}")
    assert downloaded(tab)["files/same.txt"] == b"first\n"
    second = ui.submit({"fetch": "same.txt", "run": "echo second > same.txt"})
    ui.await_state(second, "success")
    note = f"no longer what job {first} wrote: same.txt"
    files = downloaded(tab)
    assert [name for name in files if name.startswith("files/")] == ["files/own.txt"]
    assert note in files["about-the-files.txt"].decode()
    expect(tab.locator("#toasts")).to_contain_text(note)

    ui.await_state(ui.submit({"run": "echo third > own.txt"}), "success")
    tab.reload()
    expect(card(tab, "Results")).to_contain_text("What it made is no longer there.")
    expect(card(tab, "Results")).to_contain_text("wrote: own.txt, same.txt")
    card(tab, "Files").scroll_into_view_if_needed()
    press(tab, "same.txt")
    expect(tab.locator(".preview")).to_contain_text(f"written after job {first} ended")


def test_a_sweep_sorts_by_number_with_nan_last_and_stays_so_on_back(ui, tab):
    sweep = {"sweep": {"n": [0, 1, 2, 3]}, "metrics": {"score": r"s (\S+)", "slack": r"t (\S+)"}}
    run = "s=(91.5% nan 91.125% 100%); t=(-0.3ms 0.1ms -20us -1.5s); echo s ${s[n]} t ${t[n]}"
    id = ui.submit(sweep | {"params": {"n": 7}, "run": run})
    row(tab, id).locator("a").click()
    scores, slacks = (tab.locator(f"td[data-key='metric.{it}']") for it in ("score", "slack"))
    expect(scores).to_have_text(["91.5%", "nan", "91.125%", "100%"])
    expect(tab.locator(".summary")).not_to_contain_text("Params")
    press(tab, "slack")
    expect(slacks).to_have_text(["-1.5s", "-0.3ms", "-20us", "0.1ms"])
    for order in (["91.125%", "91.5%", "100%", "nan"], ["100%", "91.5%", "91.125%", "nan"]):
        tab.get_by_role("button", name="score").click()
        expect(scores).to_have_text(order)
    card(tab, "Tasks").get_by_role("link", name=f"{id}_2").click()
    expect(tab.get_by_label("Log", exact=True)).to_have_text("s nan t 0.1ms")
    tab.go_back()
    expect(scores).to_have_text(order)
    readings = card(tab, "score (%)").locator(".key b")
    expect(readings).to_have_text(["91.5%", "91.125%", "100%"])
    tab.get_by_label(f"Draw {id}_1").uncheck()
    expect(readings).to_have_text(["91.125%", "100%"])


def test_ticked_jobs_are_compared_by_params_live_curves_and_files(site, ui, tab):
    wait, go = gate(site, "curves")
    job = {"job": {"snapshot": True}, "send": "model.sh", "metrics": {"loss": r"loss (\S+)"}}
    job |= {"params": {"rate": 1, "seed": 7}, "run": "bash model.sh"}
    site.write("model.sh", "echo loss 8\necho loss 4\n")
    first = ui.submit(job)
    site.write("model.sh", f"echo loss 8\n{wait} # {MARKUP}\necho loss nan; echo loss 0\n")
    second = ui.submit(job, params={"rate": 2})
    for id in (first, second):
        tab.get_by_label(f"Select job {id}", exact=True).check()
    press(tab, "Compare")
    expect(tab.locator("td[data-key='param.rate']")).to_have_text(["1", "2"])
    expect(tab.locator(".alike")).to_contain_text("seed 7")
    chart = card(tab, "loss")
    expect(chart.locator(".key")).to_have_text([f"job {first} 4", f"job {second} 8"])
    go.touch()
    expect(chart.locator(".key b")).to_have_text(["4", "0"])
    # From the top of the axis to its middle; and from the top, over a gap, to its foot.
    lines = [it.get_attribute("d") for it in chart.locator("path:not(.dots)").all()]
    assert [re.sub(r"[\d.]+ ", "", it) for it in lines] == ["M0.0L500.0", "M0.0M1000.0"]
    expect(tab.locator(".patch .removed")).to_have_text(["-rate = 1", "-echo loss 4"])
    expect(tab.locator(".patch .added").nth(1)).to_contain_text(MARKUP)
    tab.get_by_label("to").select_option(first)
    expect(card(tab, "Changes")).to_contain_text("the same params, settings and files")


def test_files_are_previewed_without_running_and_fetched_by_choice(site, ui, tab):
    site.write("made/dot.gif", GIF)
    site.write("made/page.html", SCRIPT)
    site.write("made/odd [1].txt", "x" * 70_000 + "end")
    site.write("made/data.bin", b"\0\1")
    site.write("made/plot.svg", f'<svg xmlns="http://www.w3.org/2000/svg">{SCRIPT}</svg>')
    id = ui.submit({"job": {"snapshot": True}, "send": "made", "run": "mv made out"})
    ui.await_state(id, "success")
    visit(tab, f"jobs/{id}")
    card(tab, "Files").scroll_into_view_if_needed()
    preview = tab.locator(".preview")
    for name in ("out/", "page.html"):
        press(tab, name)
    expect(preview.locator("pre")).to_have_text(SCRIPT)
    press(tab, "dot.gif")
    expect(preview.locator("img")).to_have_js_property("naturalWidth", 2)
    press(tab, "plot.svg")
    expect(preview.locator("canvas")).to_be_visible()
    press(tab, "data.bin")
    expect(preview).to_contain_text("not text")
    press(tab, "odd [1].txt")
    preview.get_by_role("button", name="More").click()
    expect(preview.locator("pre")).to_contain_text("xend")
    reply = ui.owner.get(f"/ui/files/content?job={id}&path=out/page.html&most=99")
    assert reply.headers["Content-Type"] == "application/octet-stream"

    for name in ("odd [1].txt", "dot.gif"):
        tab.get_by_label(f"Select out/{name}").check()
    press(tab, "Fetch 2")
    expect(tab.locator("#toasts")).to_contain_text(f"Fetched 2 files (68.4 KiB) into results/{id}/")
    here = site.work / "results" / id / "out"
    assert sorted(it.name for it in here.iterdir()) == ["dot.gif", "odd [1].txt"]
    expect(tab.locator(".listing tr", has_text="dot.gif")).to_contain_text("here")


def test_files_stay_within_the_jobs_folder_and_a_fetch_spares_the_description(site, ui):
    id = ui.submit({"run": "echo '[remote]' > job.desc"})
    ui.await_state(id, "success")
    for path in ("/etc/passwd", "../work", ".rvce", "a//b"):
        assert ui.owner.get("/ui/files", params={"job": id, "path": path}).status_code == 422
    assert "No such" in ui.owner.get("/ui/files", params={"job": id, "path": "~"}).text
    for path in ("job.desc", "", ".git/hooks"):
        reply = ui.owner.post("/ui/files/fetch", json={"job": id, "paths": [path]})
        assert reply.status_code == 422, reply.text
    assert (site.work / "job.desc").read_text().startswith(site.remote)


def test_a_chain_is_a_graph_of_its_jobs_states(site, ui, tab):
    wait, go = gate(site, "chain")
    text = f"[run mesh]\ntrue\n[job solve]\nafter = mesh\n[run solve]\n{wait}\n"
    last = int(ui.submit(text + "[job plot]\nafter = solve mesh\n[run plot]\nexit 4", job="plot"))
    mesh, solve, plot = range(last - 2, last + 1)
    visit(tab, f"jobs/{plot}")
    expect(tab.locator(".node b")).to_have_text(["mesh", "solve", "plot"])
    expect(tab.locator(".node .badge")).to_have_text(["success", "running", "queued"])
    edges = {it.get_attribute("data-key") for it in tab.locator(".graph path").all()}
    assert edges == {f"{mesh}>{solve}", f"{solve}>{plot}", f"{mesh}>{plot}"}
    go.touch()
    expect(tab.locator(".node .badge")).to_have_text(["success", "success", "failed"])

    # Run again together, a job must not start on what an earlier one is just then writing anew.
    go.unlink()
    reply = ui.owner.post("/ui/control", json={"verb": "rerun", "ids": [str(solve), str(plot)]})
    assert [it["changed"] for it in reply.json()] == [True, True], reply.text
    tab.locator(".node", has_text="solve").click()
    expect(tab.locator(".summary h1")).to_contain_text("solve")
    expect(tab.locator(".node .badge")).to_have_text(["success", "running", "queued"])
    expect(tab.locator(".graph path")).to_have_count(3)
    go.touch()
    assert ui.await_state(plot, "failed")["started"] > ui.await_state(solve, "success")["ended"]


def test_an_open_page_follows_a_rerun_and_a_purge(box, page):
    job = "[job]\nsnapshot = yes\n[run]\necho $WORD$RVCE_ATTEMPT | tee r.txt\n[fetch]\nr.txt"
    box.describe(f"[remote]\nbackend = builtin\n[env]\nWORD = old\n{job}")
    box.rvce("run")
    with Ui(box) as ui:
        page.goto(ui.link)
        page.get_by_label("Select job 1").check()
        row(page, 1).locator("a").click()
        card(page, "Results").get_by_role("button", name="r.txt").click()
        expect(page.get_by_label("Preview")).to_have_text("old1")
        press(page, "Run again")
        expect(page.get_by_label("Preview")).to_have_text("old2")
        wait_until(lambda: not list(box.work.glob(".rvce/journal/*.run")))
        box.rvce("server", "stop")
        (box.home / ".rvce").rename(box.root / "purged")
        box.describe(f"[remote]\nbackend = builtin\ndir = new\n[env]\nWORD = new\n{job}")
        assert box.json("run")["job"]["id"] == "1"
        expect(page.get_by_label("Log", exact=True)).to_have_text("new1")
        expect(page.get_by_label("Preview")).to_have_count(0)
        page.go_back()
        expect(page.get_by_label("Select job 1")).not_to_be_checked()


def test_a_port_has_a_link_for_as_long_as_it_is_forwarded(site, ui, tab):
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        far, local = one.getsockname()[1], other.getsockname()[1]
    serve = f"echo served > page.txt; python3 -u -m http.server -b 127.0.0.1 {far}"
    id = ui.submit({"job": {"ports": f"{local}:{far}"}, "run": serve})
    visit(tab, f"jobs/{id}")
    expect(tab.get_by_label("Log", exact=True)).to_contain_text("Serving")
    link = tab.locator("a.port")
    expect(link).to_have_count(0)
    press(tab, f"Forward {far}")
    expect(link).to_have_attribute("href", f"http://127.0.0.1:{local}/")
    with tab.context.expect_page() as opened:
        link.click()
    expect(opened.value.get_by_role("link", name="page.txt")).to_be_visible()
    opened.value.close()
    press(tab, f"Close port {far}")
    expect(link).to_have_count(0)

    command = site.start("forward", id, f"{local}:{far}")
    visit(tab, "jobs")
    expect(row(tab, id).locator("a.port")).to_have_attribute("href", f"http://127.0.0.1:{local}/")
    command.kill()
    command.communicate()
    expect(link).to_have_count(0)
    ui.owner.post(f"/jobs/{id}/stop")
    wait_until(lambda: not list(site.work.glob(".rvce/forwards/*")))
