"""Metrics over time: what counts as a point, how points are thinned, and how they are shown."""

import csv
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.cli import chart
from rvce.client.quantities import quantity
from rvce.core.messages.metrics import Series, merged
from rvce.core.storage import journal
from rvce_server.runner.metrics import history, reports
from tests.support import wait_until


def values(site, *words):
    found = site.json("metrics", *words)
    return {(it["job"], it["metric"]): [p["value"] for p in it["points"]] for it in found}


def test_every_match_is_a_point_and_text_stays_text(local):
    local.run("""
        [metrics]
        x = x (.*)
        stage = ^== (.*)
        [run]
        echo == one; printf 'x %s\\n' 1 1 -2.5 nan -inf '=SUM(A1),"' $'a\\a'; echo == two
        """)
    header, *rows = csv.reader(local.rvce("metrics", "--csv", "--metric", "x").stdout.splitlines())
    assert header == ["job", "metric", "seconds", "value"]
    assert [row[3] for row in rows] == ["1", "1", "-2.5", "nan", "'-inf", "'=SUM(A1),\"", "a\\x07"]
    drawn = local.rvce("metrics").stdout
    assert all(word in drawn for word in ("-2.5 ┤", "nan at", "one\n", "two\n"))
    assert "choose among stage, x" in local.rvce("metrics", "--metric", "y", code=2).stderr


def test_a_report_counts_each_match_once_and_not_an_earlier_jobs(local):
    text = "[metrics]\nx = x=(.*) in log\n[run]\n"
    local.run(text + "echo x=0 > log")
    local.submit(text + "printf 'x=1\\nx=1\\nx=2' >> log; GATE; printf '5\\nx=3' >> log")
    wait_until(lambda: values(local) == {("2", "x"): ["1", "1"]})
    local.open_gate()
    local.rvce("wait", 2)
    assert values(local, 1, 2) == {("1", "x"): ["0"], ("2", "x"): ["1", "1", "25", "3"]}


@pytest.mark.parametrize(
    ("left", "readings", "points"),
    [
        ("", ["1", "2", "3"], "123"),
        ("", ["1\n2\n", "", "1\n", "1\n2\n3\n"], "123"),
        ("1\n2\n", ["1\n2\n"], "12"),
        ("1\n2\n", ["1\n", "1\n2\n3\n"], "123"),
        ("1\n2\n", ["7\n8\n9\n"], "789"),
        ("", ["1\n" * 4, "1\n" * 7, "1\n" * 9, "1\n" * 9 + "2\n", "3\n" * 6], "1" * 9 + "233333"),
    ],
    ids=["replaced", "rewritten", "as before", "begun again", "another", "longer than is read"],
)
def test_which_of_a_reports_matches_are_new(tmp_path, left, readings, points):
    path, found = tmp_path / "report", []
    path.write_text(left)
    report = reports.Report.left_at(path)
    for text in readings:
        path.write_text(text)
        lines = report.own_lines(*reports.read_end(path, most=10), last=False)
        found += report.news({"x": lines.decode().split()}).get("x", [])
    assert "".join(found) == points


def test_a_report_may_have_a_bom_and_one_in_utf_16_draws_a_warning(local):
    said = local.run(r"""
        [metrics]
        x = ^x=(.*)$ in marked
        y = y=(.*) in wide
        [run]
        printf '\357\273\277x=1\r\nx=2\r\n' > marked; printf '\377\376y\0=\0a\0' > wide
        """)
    assert values(local) == {("1", "x"): ["1", "2"]}
    assert "`wide`, which is UTF-16" in said.stderr


def test_attempts_and_jobs_of_one_number_are_never_mixed(local):
    text = "[job]\nretries = 1\nretry-on = failed\nretry-delay = 0.1s\n[metrics]\nx = x(.)\n[run]\n"
    local.run(text + "test -e tried && echo x3 || { touch tried; echo x1 x2; false; }")
    assert values(local) == {("1", "x"): ["3"]}
    assert values(local, "--attempt", 1) == {("1", "x"): ["1", "2"]}
    local.describe(text + "echo x4 x5")
    local.rvce("job", "rerun", 1)
    assert values(local) == {("1", "x"): ["4", "5"]}

    local.rvce("server", "stop")
    for name in ("jobs", "tokens", "index", "leases"):
        shutil.rmtree(local.box.home / ".rvce" / name, ignore_errors=True)
    (local.box.home / ".rvce/last-job").unlink()
    (old,) = (local.box.work / ".rvce/journal/done").iterdir()
    local.run(text + "echo x6 x7 x8", "--force")
    assert values(local, 1) == {("1", "x"): ["6", "7", "8"]}
    (aside,) = old.parent.glob("*@*")
    assert values(local, "1@" + aside.name[-8:]) == {("1", "x"): ["4", "5"]}


def test_a_job_with_no_history_shows_what_its_status_caught(local):
    local.run("[metrics]\nx = x(.)\n[run]\necho x1 x2")
    (local.box.home / ".rvce/jobs/1/attempt-1/metrics").unlink()
    assert values(local) == {("1", "x"): ["2"]}
    assert "no stored history" in local.rvce("metrics").stderr


@given(st.lists(st.tuples(st.lists(st.floats().map(str), min_size=1), st.booleans()), min_size=1))
def test_a_reader_that_gets_only_new_points_has_what_the_runner_keeps(tmp_path_factory, batches):
    path, printed, held = tmp_path_factory.mktemp("attempt") / "metrics", [], Series("x")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "MOST_POINTS", 4)
        writer = history.History(path)
        for seconds, (batch, is_read) in enumerate([*batches, (["end"], True)]):
            writer.add("x", batch, seconds)
            writer.close({}, seconds)
            printed += batch
            (stored,) = merged(journal.read(path, [Series]))
            if is_read:
                (held,) = merged([held, stored.since(held.count)])
                assert held == stored
    kept = {number: value for number, _, value in held.points}
    assert len(kept) == len(held.points) <= 4 + 4
    assert all(printed[number] == value for number, value in kept.items())
    assert {*range(0, len(printed), held.stride), len(printed) - 1} <= kept.keys()
    odd = ("nan", "inf", "-inf", "end")
    assert next(value for value in printed if value in odd) in kept.values()
    if finite := [value for value in printed if value not in odd]:
        assert {min(finite, key=float), max(finite, key=float)} <= set(kept.values())


def test_a_chart_puts_each_line_where_its_values_are():
    lines = [[(0, 0), (20, 2)], [(0, 2), (4, 2), (10, None), (20, 0)]]
    assert chart.draw(lines, chart.Style(width=14, height=3)) == [
        "2 +ooo     ***",
        "1 +   *****",
        "0 +***       o",
        "  +-----------",
        "   0s      20s",
    ]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_a_chart_fits_whatever_the_numbers(numbers, unicode):
    rows = chart.draw([list(enumerate(numbers))], chart.Style(width=60, unicode=unicode))
    assert max(map(len, rows)) == 60


def test_a_restart_continues_a_thinned_curve_as_if_it_had_not_stopped(tmp_path):
    values = [str((n * 37) % 5001) for n in range(9000)]
    whole, first, second = (
        history.History(tmp_path / name) for name in ("whole", "first", "second")
    )
    for each, part in ((whole, values[:4501]), (first, values[:4501]), (whole, values[4501:])):
        each.add("loss", part, 0)
    first.close({}, 0)
    assert second.carry_on(tmp_path / "first")
    second.add("loss", values[4501:], 0)
    for each in (whole, second):
        each.close({}, 0)
    assert (tmp_path / "second").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("91.5%", 91.5), ("-0.3ms", -0.0003), ("\N{MINUS SIGN}2 µs", -2e-6), ("1.5GiB", 3 << 29)],
        *[("1,234.5", 1234.5), ("1.0D-3", 0.001), ("+.5e1", 5), ("2k", 2000), ("3 MB/s", 3e6)],
        *[("7 items", 7), ("5m", 5), ("-Inf", float("-inf"))],
        *[(text, None) for text in ("nan", "", "1,5", "1.2.3", "12ab34", "info", "1h30m", "٣")],
    ],
)
def test_a_value_is_read_as_programs_print_numbers(text, value):
    found = quantity(text)
    assert (found and found.value) == pytest.approx(value)


def test_values_with_units_are_drawn_and_sorted_by_size(local):
    local.box.describe(
        "[remote]\nhost = local\n[sweep]\nlast = 1.2s, 900ms, 95ms\n"
        "[run]\necho t 2s; echo t $last\n[metrics]\ntook = t (\\S+)"
    )
    local.box.rvce("run")
    rows = local.box.json("compare", "1", "--sort", "took")
    assert [row["metrics"]["took"] for row in rows] == ["95ms", "900ms", "1.2s"]
    drawn = local.box.rvce("metrics", "1_2").stdout
    assert "took (s)" in drawn
    assert drawn.splitlines()[-1].split()[:6] == ["1_2", "2", "2s", "900ms", "900ms", "2s"]
