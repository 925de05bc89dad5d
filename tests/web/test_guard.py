"""Tokens, roles, other pages, and what a submitted description can reach."""

import re
import subprocess
import sys

import pytest

from tests.support import wait_until
from tests.support.web import Ui

ROUTES = """
    POST /jobs, POST /jobs/batch, GET /jobs, GET /jobs/{id}, GET /jobs/{id}/logs,
    GET /jobs/{id}/archive, GET /jobs/{id}/history, GET /jobs/{id}/results, GET /jobs/{id}/trace,
    POST /jobs/{id}/pause, POST /jobs/{id}/resume, POST /jobs/{id}/stop, POST /jobs/{id}/rerun,
    GET /hosts, GET /queues, POST /queues/{name}/{verb}, GET /metrics/summary, GET /metrics
"""
API = [tuple(route.split()) for route in ROUTES.split(",")]
PRIVATE = [("GET", "/ui/changes"), ("POST", "/ui/control"), ("POST", "/ui/reconnect")]


def filled(path):
    return path.format(id=9999, name="main", verb="start")


def test_the_openapi_document_has_exactly_these_routes(ui):
    paths = ui.client().get("/openapi.json").json()["paths"]
    found = {(verb.upper(), path): it for path in paths for verb, it in paths[path].items()}
    assert found.keys() == {*API, ("GET", "/health")}
    assert {route for route, it in found.items() if "security" in it} == set(API)


def test_all_but_health_need_a_token(ui):
    for caller in (ui.client(), ui.client("rvce_wrong")):
        for method, path in [*API, *PRIVATE, ("POST", "/ui/session")]:
            assert caller.request(method, filled(path), content="{").status_code == 401, path
        assert caller.get("/health").json()["status"] == "ok"


def test_each_role_can_do_its_own_and_no_more(ui):
    viewer, user, admin = (ui.client(ui.token(r, r)) for r in ("viewer", "user", "admin"))
    for method, path in [*API, *PRIVATE]:
        if method == "POST":
            assert viewer.post(filled(path)).status_code == 403, path
    assert viewer.get("/queues").status_code == 200
    assert user.post("/jobs/9999/stop").status_code == 404
    assert user.post("/queues/main/start").status_code == 403
    assert admin.post("/queues/main/start").status_code == 200


def test_a_token_is_stored_hashed_and_revoking_it_ends_even_a_stream(site, ui):
    secret = site.rvce("token", "create", "--role", "viewer", "--name", "brief").stdout.strip()
    stored = site.work / ".rvce/tokens/brief"
    assert secret[5:] not in stored.read_text()
    assert stored.stat().st_mode & 0o077 == 0
    assert "brief" in [token["name"] for token in site.json("token", "list")]
    assert "is taken" in site.rvce("token", "create", "--name", "brief", code=2).stderr
    assert "cannot name" in site.rvce("token", "create", "--name", "../x", code=2).stderr
    caller, id = ui.client(secret), ui.submit("[job]\nhold = yes\n[run]\ntrue")
    with caller.stream("GET", f"/jobs/{id}/logs?follow=true") as reply:
        assert reply.status_code == 200
        site.rvce("token", "revoke", "brief")
        assert reply.read() == b""
    assert caller.get("/jobs").status_code == 401
    assert "no such token" in site.rvce("token", "revoke", "brief", code=125).stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
def test_other_pages_cannot_drive_it(ui, headers, status):
    for path in ("/metrics", "/health", "/"):
        reply = ui.owner.get(path, headers=headers)
        assert reply.status_code == status
        assert "access-control-allow-origin" not in reply.headers


def test_an_oversized_body_is_refused(ui):
    assert ui.owner.post("/jobs", content=b"#" * (17 << 20)).status_code == 413


@pytest.fixture(scope="module")
def outside(site, ui):
    folder = site.root / "outside"
    folder.mkdir()
    (folder / "rows.csv").write_text('PRIVATE LINE,"\nPRIVATE LINE\n')
    (folder / "other.desc").write_text("PRIVATE LINE\n")
    (site.work / "door").symlink_to(folder)
    (site.work / "linked.desc").symlink_to(folder / "other.desc")
    (site.work / "keys").symlink_to(".rvce/tokens")
    (site.work / "keys.desc").symlink_to(".rvce/tokens/kept")
    site.write("inner/.RVCE/tokens/kept", "PRIVATE LINE")
    site.write("elsewhere.desc", "[remote]\ndir = elsewhere\n[run]\ntrue\n")
    site.write("reaching.desc", "[send]\n../outside -> x\n[run]\ntrue\n")
    ui.token("viewer", "kept")
    return folder


@pytest.mark.parametrize(
    "section",
    [
        "[remote]\ndir = elsewhere",
        "[remote]\ncommand = env",
        "[send]\n../outside -> x",
        "[send]\nOUTSIDE/rows.csv -> x",
        "[send]\n~/../outside/*.csv -> x",
        "[send]\ndoor",
        "[send]\ndoor/rows.csv",
        "[send]\n*/rows.csv",
        "[send]\ndoor/row.csv",
        "[params]\np = ../outside\n[send]\n${p} -> x",
        "[sweep]\np = job.desc, ../outside\n[send]\n${p} -> x",
        "[send]\n.rvce/tokens -> x",
        "[send]\ninner/.RVCE/tokens -> x",
        "[send]\n.rvc*/tokens/* -> x",
        "[send]\nkeys",
        "[sweep]\nfrom = ../outside/rows.csv",
        "[sweep]\nfrom = door/rows.csv",
        "[sweep]\nfrom = keys/kept",
        "[fetch]\nx -> ../outside/x",
        "[fetch]\nx -> OUTSIDE/x",
        "[fetch]\nx -> .rvce/tokens/forged",
        "[fetch]\nx -> .git/hooks/pre-commit",
        "[fetch]\nx -> JOB.desc",
        "[fetch]\n*",
    ],
)
def test_a_description_that_reaches_outside_is_refused_and_learns_nothing(ui, outside, section):
    text = f"{section}\n[run]\ntrue\n".replace("OUTSIDE", str(outside))
    reply = ui.owner.post("/jobs", json={"description": text})
    assert reply.status_code == 422, reply.text
    assert "PRIVATE" not in reply.text
    assert "digest" not in reply.text
    assert ("rows.csv" in reply.text) <= ("rows.csv" in text)


@pytest.mark.parametrize(
    "file",
    [
        "../outside/other.desc",
        "linked.desc",
        "keys.desc",
        ".rvce/tokens/kept",
        "elsewhere.desc",
        "reaching.desc",
    ],
)
def test_nor_can_a_named_file(ui, outside, file):
    reply = ui.owner.post("/jobs", json={"file": file})
    assert reply.status_code == 422, reply.text
    assert "rvce-journal" not in reply.text
    assert "PRIVATE" not in reply.text


def test_a_fetch_never_writes_through_a_link(site, ui, outside):
    (site.work / "back").symlink_to(outside)
    (site.work / "back2").symlink_to(".rvce/tokens")
    script = "mkdir back back2; echo x > back/planted; echo x > back2/planted"
    id = ui.submit(f"[run]\n{script}\n[fetch]\nback/planted\nback2/planted\n")
    ui.await_state(id, "success")
    journals = site.work / ".rvce/journal"
    wait_until(lambda: list(journals.glob(f"done/*-{id}")))
    assert not (outside / "planted").exists()
    assert not (site.work / ".rvce/tokens/planted").exists()


def test_a_mistake_in_the_owners_configuration_is_not_quoted(site, ui):
    config = site.home / ".config/rvce/config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text("PRIVATE LINE: [\n")
    reply = ui.owner.post("/jobs", json={"description": "[run]\ntrue"})
    config.unlink()
    assert "config.yaml" in reply.text
    assert "PRIVATE" not in reply.text


def test_the_browser_is_opened_with_a_ticket_that_works_once(box):
    box.describe("[run]\ntrue\n")
    opened, browser = box.root / "opened", box.root / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.new; mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    box.env["BROWSER"] = str(browser)
    with Ui(box, "--browser") as ui:
        wait_until(opened.exists)
        holder = ui.client(re.search(r"#token=(\S+)", opened.read_text())[1])
        assert holder.post("/ui/session").json()["token"] == ui.secret
        assert holder.post("/ui/session").status_code == 401
        port = ui.url.rpartition(":")[2]
        assert "another --port" in box.rvce("ui", "--port", port, code=2).stderr


def test_without_the_extra_only_ui_is_missing_and_it_says_what_to_install(box):
    box.describe("[run]\ntrue\n")
    hidden = "import sys; sys.modules.update(fastapi=None, uvicorn=None, starlette=None)"

    def rvce(*words):
        command = [sys.executable, "-c", f"{hidden}; from rvce.cli.main import main; main()"]
        options = {"cwd": box.work, "env": box.env, "capture_output": True, "text": True}
        return subprocess.run([*command, *words], timeout=100, **options)

    assert [rvce("--help").returncode, rvce("token", "create").returncode] == [0, 0]
    assert "pip install fastapi uvicorn" in rvce("ui").stderr
