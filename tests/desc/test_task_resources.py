"""A sweep's names in the resources of `[job]`."""

import pytest

from rvce.core.model.spec import Resources
from rvce.core.storage import records


def test_tasks_get_their_own_values_and_the_sweep_stays_unexpanded(read):
    forty = ", ".join(map(str, range(1, 41)))
    job = read(
        f"[params]\nunit = G\n[sweep]\na = {forty}\nb = {forty}\nc = {forty}\n[job]\ncpus = 2\n"
        "ranks = ${a}\ngpus = a100:${a}\nmemory = ${b}${unit}\ntime = ${c}m\n[run]\ntrue"
    ).job
    assert job.of_task(1600 * 2 + 40 * 3 + 5).resources == Resources(
        cpus=2, ranks=3, gpus=3, gpu_type="a100", memory=4 << 30, time=300
    )
    assert len(records.dumps(job)) < 6000


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("cpus = ${n}", "`x` in the list `n`"),
        ("memory = ${size}", "`size = lots` in row 3 of runs.csv"),
        ("nodes = 2\nranks = ${r}", "ranks to run on them (task 3, with `r = 1` in row 2 of"),
        ("time = ${r}m\ncheckpoint = USR1 90s", "raise `time` (task 3, with `r = 1`"),
        ("cpus = ${r}\n[step a] cpus=2\ntrue", "raise `cpus` in [job] (task 3, with `r = 1`"),
        ("cpus = ${r}${nope}", "unknown param `nope`"),
        ("cpus = ${r}\ncpus = 2", "set twice"),
        ("disk = ${r}G", "differs from task to task"),
    ],
)
def test_a_mistake_names_the_value_and_where_it_is(mistakes, folder, keys, expected):
    (folder / "runs.csv").write_text("r,size\n2,1G\n1,2G\n4,lots\n")
    (found,) = mistakes(f"[sweep]\nfrom = runs.csv\nn = 1, x\n[job]\n{keys}\n[run]\ntrue")
    assert expected in found


def test_a_row_keeps_its_number_when_set_picks_it(mistakes, folder):
    (folder / "runs.csv").write_text("r,size\n2,1G\n4,lots\n")
    (found,) = mistakes("[sweep]\nfrom = runs.csv\n[job]\nmemory = ${size}\n[run]\ntrue", r="4")
    assert "row 2 of" in found
