"""The HTTP API as a caller uses it, against a real `rvce ui` and a real queue."""

import io
import json
import tarfile
import textwrap

import pytest

from tests.support import wait_until

WAITS = "[run]\necho begun\nuntil [ -e go-$RVCE_JOB_ID ]; do sleep 0.1; done\necho ended\n"


def test_a_job_is_sent_run_and_fetched_and_the_audit_log_names_the_token(site, ui):
    site.write("in.txt", "abc")
    user = ui.client(ui.token("user", "robot"))
    text = "[send]\nin.txt\n[run]\nrev in.txt > out.txt; echo done\n[fetch]\nout.txt\n"
    plain = {"Content-Type": "text/plain"}
    refused = user.post("/jobs", content=b"PK\3\4\xff", headers=plain)
    assert (refused.status_code, refused.json()["error"]["kind"]) == (422, "description")
    reply = user.post("/jobs", content=text.encode("utf-16"), headers=plain)
    assert reply.status_code == 201, reply.text
    id = reply.json()["id"]
    assert reply.headers["Location"] == f"/jobs/{id}"
    ui.await_state(id, "success")
    wait_until(lambda: site.json("status", id)[0]["results"] == ".")
    assert ui.await_state(id, "success") == site.json("status", id)[0]
    wait_until((site.work / "out.txt").exists)
    assert (site.work / "out.txt").read_text().strip() == "cba"
    assert user.get(f"/jobs/{id}/logs").text == "done\n"
    assert "token/robot" in site.rvce("audit").stdout
    assert user.get(f"/jobs/{id}/results").json()["files"][0]["path"] == "out.txt"
    assert "<title>" in user.get(f"/jobs/{id}/trace").text
    wait_until(lambda: not list(site.work.glob(".rvce/journal/*.run")))


def test_the_archive_has_logs_and_results_and_leaves_the_project_alone(site, ui):
    site.write("own.desc", "[run]\nmkdir -p made; echo 1 > made/a; echo said\n[fetch]\nmade\n")
    id = site.rvce("run", "--detach", "own.desc").stdout.strip()
    ui.await_state(id, "success")
    reply = ui.owner.get(f"/jobs/{id}/archive")
    assert reply.status_code == 200, reply.text
    with tarfile.open(fileobj=io.BytesIO(reply.content)) as tar:
        files = {it.name.removeprefix(f"job-{id}/"): tar.extractfile(it).read() for it in tar}
    assert files["files/made/a"] == b"1\n"
    assert files["logs/attempt-1.log"] == b"said\n"
    assert json.loads(files["status.json"])["state"] == "success"
    assert not (site.work / "made").exists()
    assert ui.owner.get(f"/jobs/{id}/results").json()["fetched"] is False
    site.rvce("resume")


def test_a_batch_takes_files_and_mappings_and_a_key_makes_it_safe_to_repeat(ui):
    mapping = {"job": {"name": "mapped", "tags": ["batch"]}, "run": "true"}
    batch = {"jobs": [{"file": "job.desc", "params": {"word": 7}}, {"description": mapping}]}
    replies = [
        ui.owner.post("/jobs/batch", json=batch, headers={"Idempotency-Key": "k"}) for _ in range(2)
    ]
    assert [reply.status_code for reply in replies] == [201, 201], replies[0].text
    first, again = ([entry["job"]["id"] for entry in reply.json()] for reply in replies)
    assert first == again
    assert ui.owner.get(f"/jobs/{first[0]}/logs?follow=true").text == "7\n"
    assert [job["id"] for job in ui.owner.get("/jobs?tag=batch").json()] == first[1:]


def test_a_batch_with_a_mistake_submits_nothing_and_a_refusal_stops_only_its_job(ui):
    good = {"description": "[job]\nname = partly\n[run]\ntrue"}
    reply = ui.owner.post("/jobs/batch", json=[good, {"description": "[job]\ncpu = 1"}])
    assert reply.status_code == 422
    assert "jobs.1" in reply.json()["error"]["message"]
    assert reply.json()["error"]["mistakes"][0]["line"] == 2
    assert ui.owner.get("/jobs?name=partly").json() == []
    huge = {"description": "[job]\ncpus = 999\n[run]\ntrue"}
    reply = ui.owner.post("/jobs/batch", json=[huge, good])
    assert reply.status_code == 207
    assert [bool(entry["job"]) for entry in reply.json()] == [False, True]


def test_jobs_are_filtered_and_come_in_pages(ui):
    ids = [ui.submit("[job]\nproject = paged\nhold = yes\n[run]\ntrue") for _ in range(3)]
    first = ui.owner.get("/jobs?project=paged&state=held,running&limit=2")
    second = ui.owner.get(first.links["next"]["url"])
    assert [job["id"] for job in first.json() + second.json()] == ids[::-1]
    assert "next" not in second.links
    assert ui.owner.get("/jobs?project=paged&state=failed").json() == []


def test_each_control_is_safe_to_repeat(ui):
    id = ui.submit(WAITS)
    ui.await_state(id, "running")
    for verb, state in [("pause", "paused"), ("resume", "running"), ("stop", "cancelled")]:
        for _ in range(2):
            assert ui.owner.post(f"/jobs/{id}/{verb}", json={"reason": "why"}).status_code == 200
            ui.await_state(id, state)
    assert ui.owner.post(f"/jobs/{id}/pause").status_code == 409
    assert [ui.owner.post(f"/jobs/{id}/rerun").json()["attempt"] for _ in range(2)] == [2, 2]
    ui.owner.post(f"/jobs/{id}/stop")
    history = ui.owner.get(f"/jobs/{id}/history").json()
    asked = [it["action"] for it in history if it["actor"] == "token/dashboard"]
    assert asked == ["submit", "pause", "unpause", "cancel", "rerun", "cancel"]


def test_pausing_a_waiting_job_holds_it_and_a_stopped_queue_starts_nothing(ui):
    assert ui.owner.post("/queues/spare/stop").json()["started"] is False
    id = ui.submit("[job]\nqueue = spare\n[run]\ntrue")
    assert ui.owner.post(f"/jobs/{id}/pause").json()["state"] == "held"
    assert ui.owner.post(f"/jobs/{id}/resume").json()["state"] == "queued"
    ui.owner.post("/queues/spare/start")
    ui.await_state(id, "success")
    keyed = {"Idempotency-Key": "once"}
    for _ in range(2):
        ui.owner.post(f"/jobs/{id}/rerun", headers=keyed)
        assert ui.await_state(id, "success")["attempt"] == 2


def test_a_log_is_streamed_while_the_job_runs(site, ui):
    id = ui.submit(WAITS)
    with ui.owner.stream("GET", f"/jobs/{id}/logs?follow=true") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "begun"
        (site.workspace / f"go-{id}").touch()
        assert list(lines) == ["ended"]
    assert ui.owner.get(f"/jobs/{id}/logs?grep=^b").text == "begun\n"
    assert ui.owner.get(f"/jobs/{id}/logs?tail=1").text == "ended\n"


def test_a_reader_that_leaves_takes_its_agent_with_it(site, ui):
    def followers():
        return list(site.home.glob(f".rvce/bells/*/{id}.*"))

    def agents():
        return {pid for pid, words in site.processes().items() if "agent" in words}

    id = ui.submit("[job]\nhold = yes\n[run]\ntrue")
    before = agents()
    with ui.owner.stream("GET", f"/jobs/{id}/logs?follow=true"):
        wait_until(followers)
        new = agents() - before
        assert new
    wait_until(lambda: not new & agents())


def test_hosts_queues_and_figures(site, ui):
    ui.await_state(ui.submit("[run]\ntrue"), "success")
    assert ui.owner.get("/hosts").json()[0]["cpus"] == 8
    assert [queue["name"] for queue in ui.owner.get("/queues").json()] == ["main", "spare"]
    assert ui.owner.get("/metrics/summary").json()["total"]["succeeded"] >= 1
    wait_until(lambda: 'rvce_jobs{state="success"} 0' not in ui.owner.get("/metrics").text)
    metrics = ui.owner.get("/metrics").text
    assert "rvce_link_up 1\n" in metrics
    assert 'rvce_queue_started{queue="main"} 1\n' in metrics


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/jobs/9999", None, 404, "no job 9999"),
        ("GET", "/jobs/9999/logs", None, 404, "no job 9999"),
        ("GET", "/jobs/9999/logs?follow=1", None, 404, "no job 9999"),
        ("GET", "/jobs/9999/archive", None, 404, "no job 9999"),
        ("POST", "/jobs/9999/stop", None, 404, "no job 9999"),
        ("GET", "/jobs/twelve", None, 422, "not an id"),
        ("GET", "/jobs/1/logs?grep=(", None, 422, "regular expression"),
        ("GET", "/jobs?state=sleepy", None, 422, "state"),
        ("POST", "/queues/none/stop", None, 404, "none"),
        ("POST", "/queues/main/explode", None, 422, "verb"),
        ("POST", "/jobs", {"descripton": ""}, 422, "descripton"),
        ("POST", "/jobs", {"description": "[job]\nname = idle"}, 422, "nothing to run"),
        ("POST", "/jobs", {"params": {"wrod": "x"}}, 422, "word"),
    ],
)
def test_a_bad_request_is_explained(ui, method, path, body, status, words):
    reply = ui.owner.request(method, path, json=body)
    assert reply.status_code == status, reply.text
    assert words in reply.json()["error"]["message"]


def test_a_chain_is_submitted_once_and_each_jobs_results_are_collected(site, ui):
    text = "[run a]\necho a >> a.txt\n[fetch a]\na.txt\n[job b]\nafter = a\n"
    body = {"description": text + "[run b]\ncp a.txt b.txt\n[fetch b]\nb.txt", "job": "b"}
    replies = [ui.owner.post("/jobs", json=body, headers={"Idempotency-Key": "c"}) for _ in "12"]
    first, again = (reply.json() for reply in replies)
    assert (first["name"], again["id"]) == ("b", first["id"])
    made = [site.work / "a.txt", site.work / "b.txt"]
    wait_until(lambda: all(path.exists() for path in made))
    assert [path.read_text() for path in made] == ["a\n", "a\n"]


def test_a_chosen_file_of_another_folders_job_goes_beside_its_results(site, ui):
    other = site.root / "other"
    other.mkdir()
    (other / "job.desc").write_text(site.remote + "[run]\necho theirs > m.txt\n[fetch]\nm.txt")
    id = site.json("run", cwd=other)["job"]["id"]
    mine = site.write("m.txt", "mine")
    reply = ui.owner.post("/ui/files/fetch", json={"job": id, "paths": ["m.txt"]}).json()
    assert (reply["into"], mine.read_text()) == (f"results/{id}", "mine")
    (listed,) = (
        it for it in ui.owner.get(f"/ui/files?job={id}").json()["entries"] if it["path"] == "m.txt"
    )
    assert listed["here"] == "same"


def test_a_tasks_results_say_when_they_may_be_anothers(ui):
    id = ui.submit("[job]\narray = 1-2\n[run]\necho > q$RVCE_TASK_ID.txt\n[fetch]\nq*.txt")
    ui.await_state(id, "success")
    assert "share a folder" in ui.owner.get(f"/jobs/{id}_1/results").json()["notes"][0]


def test_a_chain_that_is_run_again_hands_its_new_files_on_and_stops_at_a_failure(site, ui):
    text = """
        [run mesh]
        test ! -e ~/broken; echo mesh$RVCE_ATTEMPT > mesh
        [job solve]
        after = mesh
        [sweep solve]
        n = 1
        [run solve]
        cat mesh
        """
    solve = ui.submit(textwrap.dedent(text), job="solve")
    mesh = str(int(solve) - 1)

    def again(*ids):
        effects = ui.owner.post("/ui/control", json={"verb": "rerun", "ids": ids}).json()
        return effects[-1]["text"]

    ui.await_state(solve, "success")
    again(mesh, solve)
    ui.await_state(solve, "success")
    assert ui.owner.get(f"/jobs/{solve}_1/logs").text == "mesh2\n"
    (site.home / "broken").touch()
    again(mesh)
    ui.await_state(mesh, "failed")
    assert again(solve).startswith(f"job {mesh}, whose work job {solve} needs, ended as failed.")
    forced = site.rvce("job", "rerun", solve, "--same", "--force", code=None)
    assert "may have run on what an earlier job left" in forced.stderr
