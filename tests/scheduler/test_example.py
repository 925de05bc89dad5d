import shutil
from pathlib import Path

from tests.support import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "place-and-route"


def test_place_and_route_with_an_urgent_job_cutting_in(box):
    shutil.copytree(EXAMPLE, box.work, dirs_exist_ok=True)
    text = (EXAMPLE / "job.desc").read_text()
    box.describe(text.replace("0.50, 0.60, 0.70, 0.80, ", "").replace("0.9, 1.0, 1.1, 1.2, ", ""))
    box.rvce("queue", "apply", "queues.yaml")
    box.rvce("queue", "stop", "normal", "urgent")
    sweep = box.rvce("run", "--detach").stdout.strip()
    urgent = box.rvce("run", "--detach", "urgent.desc").stdout.strip()
    wait_until(lambda: box.json("server", "status")["waiting"] == 5)
    box.rvce("queue", "start", "urgent", "normal")
    box.rvce("resume")

    (job,), (cut_in,) = box.json("status", sweep), box.json("status", urgent)
    tasks = job["tasks"]
    assert [(task["state"], task["stage"]) for task in tasks] == [("success", "signoff")] * 4
    assert all(float(task["metrics"]["slack"]) < 1.3 for task in tasks)
    assert cut_in["started"] < min(task["started"] for task in tasks)
    everyone = [*tasks, cut_in]
    for one in everyone:
        assert sum(other["started"] <= one["started"] < other["ended"] for other in everyone) <= 3
        assert "wirelength" in (box.work / f"results/{one['id']}/reports/signoff.rpt").read_text()
