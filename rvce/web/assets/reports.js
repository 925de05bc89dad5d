// Figures by day or by week, as `rvce report` gives them. They are asked for once, not streamed.

import { json } from "./api.js";
import { h, show } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { button, card, empty } from "./widgets.js";

const SPANS = { "14 days": ["day", 14], "30 days": ["day", 30], "26 weeks": ["week", 182] };
const DAY = 86400e3;
const hours = (number) => String(+number.toPrecision(3));

// A title, how to word a figure, and the series to stack: each a key of a period, and a colour.
const CHARTS = [
  ["Jobs", count, ["succeeded", "succeeded"], ["failed", "failed"], ["cancelled", "cancelled"]],
  ["CPU hours", hours, ["cpu_hours", "running"]],
  ["Mean wait and run", duration, ["mean_run", "running"], ["mean_wait", "paused"]],
  ["Machine use", percent, ["machine_use", "running"]],
];

export function reportsView(root, _, signal) {
  const stack = root.appendChild(h(".stack"));

  async function load(span) {
    const choices = Object.keys(SPANS).map((it) =>
      button(it, () => load(it), "plain", { "aria-pressed": String(it === span) }),
    );
    const draw = (...body) =>
      show(stack, h("header.title", h("h1", "Reports"), h(".tools", choices)), body);
    const [by, days] = SPANS[span];
    draw(empty("Looking…"));
    try {
      const report = await json(`/metrics/summary?by=${by}&days=${days}`, { signal });
      const periods = everyPeriod(report, days);
      const charts = CHARTS.map((it) => chart(periods, ...it));
      draw(totals(report.total), h(".grid.halves", charts), failures(report.total));
    } catch (error) {
      draw(empty(error.message));
    }
  }

  load("14 days");
  return { title: "Reports", render() {} };
}

/** The report leaves out periods in which nothing happened, and a chart must not. */
function everyPeriod({ by, periods }, days) {
  const today = new Date();
  const monday = by === "week" ? (today.getDay() + 6) % 7 : 0;
  const last = Date.UTC(today.getFullYear(), today.getMonth(), today.getDate() - monday);
  const step = by === "week" ? 7 : 1;
  const starts = Array.from({ length: days / step + 1 }, (_, back) =>
    new Date(last - back * step * DAY).toISOString().slice(0, 10),
  );
  return starts.reverse().map((start) => periods.find((it) => it.start === start) ?? { start });
}

function totals(total) {
  const figures = {
    jobs: count(total.jobs),
    "success rate": percent(total.success_rate),
    "mean wait": duration(total.mean_wait),
    "mean run": duration(total.mean_run),
    "CPU hours": hours(total.cpu_hours),
    "machine use": percent(total.machine_use),
  };
  return h(
    ".tiles",
    Object.entries(figures).map(([name, it]) => h(".tile", h("span", name), h("b", it))),
  );
}

function chart(periods, title, words, ...series) {
  const name = (key) => key.replace("mean_", "").replace("_", " ");
  const sum = (period) => series.reduce((total, [key]) => total + (period[key] ?? 0), 0);
  const top = words === percent ? 1 : roundUp(Math.max(...periods.map(sum)));
  const column = (period) => {
    const figures = series.map(([key]) => `${name(key)} ${words(period[key] ?? 0)}`);
    const parts = series.map(([key, tone]) =>
      h(`i.${tone}`, { style: { height: `${(100 * (period[key] ?? 0)) / top}%` } }),
    );
    return h(".column", { title: `${period.start}: ${figures.join(", ")}` }, parts);
  };
  const dates = [0, periods.length >> 1, periods.length - 1].map((at) => periods[at].start);
  return card(
    title,
    series.length > 1 && series.map(([key, tone]) => h(`span.key.${tone}`, name(key))),
    h(
      ".chart",
      h(
        ".scale",
        [top, top / 2, 0].map((value) => h("span", words(value))),
      ),
      h(".plot", { role: "img", "aria-label": title }, periods.map(column)),
      h(
        ".dates",
        dates.map((date) => h("span", date)),
      ),
    ),
  );
}

/** To a figure that halves neatly. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * [2, 4, 6, 8, 10].find((step) => step * unit >= value);
}

function failures(total) {
  const row = ({ reason, jobs }) => h("tr", h("td.wide", reason), h("td.number", count(jobs)));
  const rows = h("table", h("tbody", total.failures.map(row)));
  return total.failures.length > 0 && card("Commonest failures", [], rows);
}
