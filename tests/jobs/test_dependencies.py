"""`after`, `after-any` and `after-fail` mean the same on every back end, with no client looking."""

import pytest

KINDS = ("after", "after-any", "after-fail")


def dependents(site, id):
    """One of each kind, each of which leaves a file of that name in the home if it runs."""
    return {k: site.submit(f'[job]\n{k} = {id}\n[run]\ntouch "$HOME/{k}"') for k in KINDS}


def check(site, jobs, that_run):
    for kind in that_run:
        site.await_file(kind)
    for kind, id in jobs.items():
        job = site.until(id, state="success" if kind in that_run else "cancelled")
        assert kind in that_run or "it needed job" in job["reason"]
    assert {kind for kind in KINDS if (site.box.home / kind).exists()} == set(that_run)


@pytest.mark.parametrize(("code", "met"), [(0, "after"), (1, "after-fail")])
def test_after_a_job_that_runs(site, code, met):
    first = site.submit(f"[run]\nGATE\nexit {code}")
    jobs = dependents(site, first)
    (doomed,) = set(KINDS) - {met, "after-any"}
    site.submit(f'[job]\nafter-any = {jobs[doomed]}\n[run]\ntouch "$HOME/last"')
    assert not list(site.box.home.glob("after*"))
    site.open_gate()
    site.await_file("last")
    check(site, jobs, [met, "after-any"])


@pytest.mark.parametrize("hold", ["yes", "no"])
def test_a_cancelled_job_has_ended_and_neither_succeeded_nor_failed(site, hold):
    first = site.submit(f"[job]\nhold = {hold}\n[run]\nGATE")
    site.until(first, state="held" if hold == "yes" else "running")
    jobs = dependents(site, first)
    site.rvce("cancel", first)
    check(site, jobs, ["after-any"])


def test_a_job_that_is_removed_still_counts_for_those_that_wait(site):
    first, other = site.submit("[job]\nhold = yes\n[run]\nexit 1"), site.submit("[run]\nGATE")
    both = f'[job]\nafter-fail = {first}\nafter = {other}\n[run]\ntouch "$HOME/after-fail"'
    jobs = {"after-fail": site.submit(both)}
    jobs["after"] = site.submit(f'[job]\nafter = {first} {other}\n[run]\ntouch "$HOME/after"')
    site.rvce("job", "release", first)
    site.rvce("wait", first, code=1)
    site.rvce("job", "remove", first, "--force")
    site.open_gate()
    check(site, jobs, ["after-fail"])
    assert f"cannot come after {first}" in site.run(both, code=2).stderr


def test_after_a_job_that_has_ended(site):
    site.run("[run]\ntrue")
    check(site, dependents(site, "1"), ["after", "after-any"])


def test_after_one_task_while_the_rest_run_on(site):
    site.give_cpus(4)
    script = 'until [ -e "$HOME/go$RVCE_TASK_ID" ]; do sleep 0.05; done'
    first = site.submit(f"[job]\narray = 1-2\n[run]\n{script}")
    jobs = dependents(site, f"{first}_1")
    (site.box.home / "go1").touch()
    check(site, jobs, ["after", "after-any"])
    assert site.job(first)["state"] == "running"
