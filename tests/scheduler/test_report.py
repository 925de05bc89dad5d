import csv
import io
import itertools
from datetime import UTC, datetime

import pytest

from rvce.client.remote.reports import report_csv
from rvce.core.messages.reports import MakeReport
from rvce.core.model.status import State
from rvce_server.jobs.manage import report
from rvce_server.store.index import Row

HOUR, DAY = 3600, 86400
SUNDAY = datetime(2026, 3, 1, tzinfo=UTC).timestamp()


def row(start, hours, state=State.SUCCESS, reason="", project=None):
    """A job on two CPUs that waited a minute. `start` is in hours from Sunday."""
    started = SUNDAY + start * HOUR
    times = {"submitted": started - 60, "started": started, "ended": started + hours * HOUR}
    return Row(
        1, 0, project=project, state=state, reason=reason, allocated=2 * hours * HOUR, **times
    )


ROWS = [
    row(1, 2, project="a"),
    row(2, 1, State.FAILED, "exit code 1"),
    row(3, 1, State.FAILED, "exit code 1"),
    row(4, 2, State.TIMEOUT, "out of time"),
    row(5, 1.5, State.CANCELLED),
    row(22, 4),
    row(-900, 1),
    Row(9, 0, submitted=SUNDAY),
]


def make(by="day", rows=ROWS, **options):
    return report.make(rows, MakeReport(by, 10 * DAY, **options), 4, SUNDAY + 2.5 * DAY)


def test_by_day():
    made = make()
    sunday, monday, tuesday = made.periods
    assert (sunday.start, sunday.jobs, sunday.success_rate) == ("2026-03-01", 5, 0.25)
    assert (sunday.mean_wait, sunday.mean_run) == (60, 1.5 * HOUR)
    assert sunday.failures == (("exit code 1", 2), ("out of time", 1))
    assert (sunday.cpu_hours, sunday.machine_use) == (19, round(19 / 96, 4))
    assert (monday.jobs, monday.cpu_hours, tuesday.jobs, tuesday.success_rate) == (1, 4, 0, None)
    assert (made.total.jobs, made.total.machine_use) == (6, round(23 / 240, 4))


def test_weeks_start_on_monday_in_the_readers_zone():
    assert [(p.start, p.jobs) for p in make("week").periods] == [
        ("2026-02-23", 5),
        ("2026-03-02", 1),
    ]
    assert [p.jobs for p in make("week", utc_offset=-8 * HOUR).periods] == [6, 0]


def test_filters():
    assert make(project="a").total.jobs == 1
    assert [(p.start, p.jobs) for p in make(project="b").periods] == [("2026-03-03", 0)]


def test_csv_keeps_a_reason_from_being_a_formula():
    text = report_csv(make(rows=[row(1, 1, State.FAILED, '=1+1,"x";@b\n')]))
    first = next(csv.DictReader(io.StringIO(text)))
    assert first["commonest_failure"] == "'=1+1,\"x\";'@b\\n"
    assert (first["jobs"], first["success_rate"]) == ("1", "0.0")


def test_the_command_counts_real_jobs_even_once_they_are_cleaned_away(site):
    site.rvce("run")
    site.rvce("wait", site.submit("", "exit 3"), code=3)
    assert len(site.json("server", "clean", "--older-than", "0s")["removed"]) >= 2
    total = site.json("report", "--by", "week")["total"]
    assert (total["jobs"], total["success_rate"]) == (2, 0.5)
    assert "exit code 3 (1)" in site.rvce("report").stdout
    rows = csv.DictReader(io.StringIO(site.rvce("report", "--csv").stdout))
    assert sum(int(one["failed"]) for one in rows) == 1
    assert "--since: " in site.rvce("report", "--since", "7", code=2).stderr


def test_failures_are_grouped_by_kind():
    reasons = [
        *(f"step {name}: exit code 3" for name in "ab"),
        *(f"over the memory limit of 1.0 GiB, with 1.{n} GiB" for n in range(3)),
        *(f"lost: its runner on node{n} was killed" for n in range(4)),
    ]
    made = make(rows=[row(1, 1, State.FAILED, reason) for reason in reasons])
    assert made.total.failures == (("lost", 4), ("out of memory", 3), ("exit code 3", 2))


def test_every_attempt_and_rerun_counts_and_running_is_not_waiting(box):
    box.describe(
        "[build]\ntrue\n[job]\nretries = 1\nretry-on = failed\n"
        "[run]\nsleep 0.5; [ $RVCE_ATTEMPT = 3 ]\n"
    )
    box.rvce("run", code=1)
    box.rvce("job", "rerun", "1")
    times = [
        (it["action"], datetime.fromisoformat(it["at"]).timestamp())
        for it in box.json("job", "history", "1")
    ]
    ran = sum(b - a for (action, a), (_, b) in itertools.pairwise(times) if action == "running")
    waits = [b - a for (action, a), (_, b) in itertools.pairwise(times) if action == "queued"]
    total = box.json("report")["total"]
    assert (total["jobs"], total["failed"], total["attempts"]) == (2, 1, 3)
    assert total["cpu_hours"] * 3600 == pytest.approx(ran, abs=0.2)
    assert total["mean_run"] == pytest.approx(ran / 2, abs=0.01)
    assert total["mean_wait"] == pytest.approx(sum(waits) / 2, abs=0.01)
