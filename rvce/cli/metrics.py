"""`rvce metrics`."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import sys
from dataclasses import replace
from typing import Annotated

import typer

from rvce.cli import chart, last_known
from rvce.cli.common import Where, with_options
from rvce.cli.terminal import print_json, print_table
from rvce.client import views
from rvce.client.browse.metrics import Curve, JobMetrics, as_csv
from rvce.client.observer import say
from rvce.client.quantities import finite, first_of
from rvce.client.remote.session import cause_of
from rvce.core.errors import LinkError, LoginError, NotFoundError, UsageError
from rvce.core.text import duration_text, printable, some

_CHANGES_SHOWN = 10


def register(app: typer.Typer) -> None:
    app.command()(with_options(metrics))


def metrics(
    where: Where,
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID",
            help="Jobs or tasks; by default this folder's last job.",
            show_default=False,
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="NAME", help="Only this metric. May be repeated."),
    ] = None,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="An earlier attempt's values.")
    ] = None,
    to_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV: job, metric, seconds and value.")
    ] = False,
) -> None:
    """Draw each metric's values over time, for one job or several."""
    where.refuse_json_beside(to_csv)
    targets = where.names.targets_or_last(ids or [])
    jobs = [JobMetrics(where.folder, it, id, attempt) for it in targets for id in it.ids]
    for job in jobs:
        _update(where, job, names, for_people=not (to_csv or where.as_json))
    curves = list(dict.fromkeys(curve for job in jobs for curve in job.curves()))
    known = {name for job in jobs for name in job.subject.names} | {it.metric for it in curves}
    if unknown := [name for name in names or () if name not in known]:
        listed = f": choose among {some(sorted(known), 20)}" if known else ""
        raise UsageError(f"there is no metric {some(unknown)}{listed}")
    curves = _only(names, curves)
    if where.as_json:
        print_json([views.curve(curve) for curve in curves])
    elif to_csv:
        print(as_csv(curves), end="", flush=True)
    else:
        _draw(curves)
    for job in jobs:
        _explain(job, attempt)


def _update(where: Where, job: JobMetrics, names: list[str] | None, for_people: bool) -> None:
    """A history that is whole needs no far end, so then the link gets only one try."""
    target, is_whole = job.target, job.is_whole
    if is_whole:
        target = replace(target, remote=replace(target.remote, retry_for=0))
    show = functools.partial(_draw_last_known, job, names)
    try:
        with (
            where.session(target) as session,
            last_known.meanwhile(session, show, wanted=for_people and not is_whole),
        ):
            job.update(session)
    except (LinkError, LoginError, NotFoundError) as error:
        if not is_whole:
            raise
        if isinstance(error, LinkError) and not job.is_whole:  # cut as it told of a rerun
            return _update(where, job, names, for_people)
        cause = cause_of(error).partition(". ")[0]
        say(f"{cause}; {job.title} is shown as it was last known")
    return None


def _draw_last_known(job: JobMetrics, names: list[str] | None) -> None:
    if job.is_current and (curves := _only(names, job.curves())):
        say(f"no answer from {job.target.remote.host} yet; still trying. Last known:")
        _draw(curves)


def _only(names: list[str] | None, curves: list[Curve]) -> list[Curve]:
    return [curve for curve in curves if not names or curve.metric in names]


def _explain(job: JobMetrics, attempt: int | None) -> None:
    curves = job.curves()
    for warning in job.subject.warnings:
        say(f"warning: {job.title}: {warning}")
    if not curves:
        why = "nothing has matched" if job.subject.names else "its description has no [metrics]"
        say(f"{job.title} has no values: {why}")
    if any(curve.sampled for curve in curves):
        say(f"{job.title} has no stored history, so these are the values that its status caught")
    if attempt is None and job.leaves_out_attempts:
        say(f"this is the latest attempt of {job.title}; --attempt N shows an earlier one")


def _draw(curves: list[Curve]) -> None:
    by_metric: dict[str, list[Curve]] = {}
    for curve in curves:
        by_metric.setdefault(curve.metric, []).append(curve)
    for place, (metric, alike) in enumerate(by_metric.items()):
        unit = first_of(value for curve in alike for _, value in curve.points).unit
        print("\n" * bool(place) + printable(metric) + f" ({unit})" * bool(unit))
        if any(finite(value) is not None for curve in alike for _, value in curve.points):
            _draw_numbers(alike)
        else:
            print_table(("JOB", "FROM", "VALUE"), (row for it in alike for row in _changes(it)))


def _draw_numbers(curves: list[Curve]) -> None:
    style, keys = _style(), {}
    lines: list[chart.Line] = []
    scale = first_of(value for curve in curves for _, value in curve.points).scale
    for curve in curves:
        line = [(seconds, finite(value, scale)) for seconds, value in curve.points]
        if len(lines) < chart.MOST_LINES and any(value is not None for _, value in line):
            keys[curve.job] = style.key(len(lines))
            lines.append(line)
    print("\n".join(chart.draw(lines, style)))
    if len(curves) > 1:
        more = "; name the others to draw them" * (len(curves) > len(lines) == chart.MOST_LINES)
        print("  ".join(f"{key} {printable(job)}" for job, key in keys.items()) + more)
    titles = ("JOB", "MATCHES", "FIRST", "LAST", "LOWEST", "HIGHEST", "NOT A NUMBER")
    print_table(titles, map(_summary, curves))


def _summary(curve: Curve) -> tuple[object, ...]:
    values = [value for _, value in curve.points]
    numbers = {it: number for it in values if (number := finite(it)) is not None}
    odd = (f"{it} at {duration_text(at)}" for at, it in curve.points if it not in numbers)
    extremes = (end(numbers, key=numbers.__getitem__, default=None) for end in (min, max))
    return curve.job, f"{curve.matches:,}", values[0], values[-1], *extremes, next(odd, None)


def _changes(curve: Curve) -> list[tuple[str, str, str]]:
    """The last few times at which a metric that is text took a new value."""
    firsts = [next(same) for _, same in itertools.groupby(curve.points, key=lambda it: it[1])]
    rows = [(curve.job, duration_text(at), value) for at, value in firsts[-_CHANGES_SHOWN:]]
    return [(curve.job, "", "(--csv has the earlier ones)")] * (len(firsts) > len(rows)) + rows


def _style() -> chart.Style:
    columns, rows = shutil.get_terminal_size()
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return chart.Style(
        width=min(columns, 160) - 1,
        height=max(5, min(13, rows - 10)),
        unicode=sys.stdout.encoding.lower().startswith("utf"),
        colour=sys.stdout.isatty() and not plain,
    )
