"""Live results on every back end."""

from tests.support.stages import Stages, await_content, finish


def test_a_log_grows_here_while_its_job_runs(site):
    box, stages = site.box, Stages(site.box.root)
    script = stages.script("echo 1 > log", "echo 2 >> log")
    id = site.submit(f"[fetch]\nlog live=yes\n[run]\n{script}\necho 3 >> log")
    run = box.start("resume", id)
    for text in ("1\n", "1\n2\n"):
        await_content(box.work / "log", text)
        stages.go()
    finish(run)
    assert (box.work / "log").read_text() == "1\n2\n3\n"
