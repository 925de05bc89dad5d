"""The two guides, command by command, through a real sshd."""

import json
import re
import shutil
from pathlib import Path

from tests.support.rig import HOST, Rig

ROOT = Path(__file__).parents[1]


def follow(rig, name):
    """What each of the guide's commands printed."""
    page, example = (ROOT / f"docs/{name}.md").read_text(), ROOT / "examples" / name
    shown = re.findall(r"```ini\n(.*?)```", page, re.DOTALL)
    assert shown == [path.read_text() for path in sorted(example.glob("*.desc"))]
    shutil.copytree(example, rig.work, dirs_exist_ok=True)
    for path in rig.work.glob("*.desc"):
        path.write_text(path.read_text().replace("= big", f"= {HOST}\nbackend = builtin"))
    printed = {}
    for command in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        cost = rig.measure(command, timeout=120)
        assert cost.code == 0, f"{command}\n{cost.out}{cost.err}"
        printed[command] = cost.out + cost.err
    return printed


def test_a_simulation_campaign():
    with Rig() as rig:
        printed = follow(rig, "campaign")
        assert "left 3 files" in printed["rvce resume"]
        assert len(list(rig.work.glob("results/2_*/out/summary.txt"))) == 3
        (history,) = rig.work.glob("results/2_*/out/history.f64")
        assert history.read_bytes()[-512:] == (rig.work / "last-frame.f64").read_bytes()
        assert not list(rig.far_home.glob("rvce/*/.rvce/runs/2*"))


def test_a_training_run():
    with Rig() as rig:
        printed = follow(rig, "training")
        assert "(Pdb)" in printed["rvce run --tty -- python3 -m pdb train.py 1"]
        assert "starting at epoch 30" in printed["rvce run --set epochs=40"]
        for folder, epochs in ((".", 40), ("results/4", 10)):
            saved = json.loads((rig.work / folder / "checkpoints/last.json").read_text())
            assert saved["epoch"] == epochs
        jobs = [row.split(",")[0] for row in (rig.work / "curves.csv").read_text().split()[1:]]
        assert [jobs.count(job) for job in "234"] == [30, 10, 10]
