// Figures by day or by week, as `rvce report` gives them. They are asked for again as jobs end.

import { remember, setting } from "./address.js";
import { route } from "./api.js";
import { h, show } from "./dom.js";
import { count, duration, percent, seconds } from "./format.js";
import { hasCome, lazily, pending } from "./lazy.js";
import { live, now, wholeJobs } from "./live.js";
import { button, card } from "./widgets.js";

const SPANS = [
  { title: "14 days", by: "day", days: 14 },
  { title: "30 days", by: "day", days: 30 },
  { title: "26 weeks", by: "week", days: 182 },
];
const [LEAST_GAP, MOST_GAP] = [5, 900]; // a day may begin at any quarter of an hour
const DAY = 86400e3;
const hours = (number) => String(+number.toPrecision(3));

// A title, how to word a figure, and the series to stack: each a key of a period, and a colour.
const CHARTS = [
  ["Jobs", count, ["succeeded", "succeeded"], ["failed", "failed"], ["cancelled", "cancelled"]],
  ["CPU hours", hours, ["cpu_hours", "running"]],
  ["Mean wait and run", duration, ["mean_run", "running"], ["mean_wait", "paused"]],
  ["Machine use", percent, ["machine_use", "running"]],
];

export function reportsView(root, _, leaving) {
  const stack = root.appendChild(h(".stack"));
  const report = lazily(leaving, { keeps: true });
  let [version, changedAt] = ["", -Infinity];

  function render() {
    const lastEnd = Math.max(...wholeJobs().map((job) => seconds(job.ended) ?? 0));
    const latest = `${lastEnd} ${Math.floor(now() / MOST_GAP)}`;
    if (latest !== version && performance.now() > changedAt + LEAST_GAP * 1000) {
      [version, changedAt] = [latest, performance.now()];
    }
    const span = SPANS.find((it) => String(it.days) === setting("days")) ?? SPANS[0];
    const choice = (it) => {
      const choose = () => {
        remember({ days: it.days });
        live.onChange();
      };
      return button(it.title, choose, "plain", { "aria-pressed": String(it === span) });
    };
    const reply = report(route("/metrics/summary", { by: span.by, days: span.days }), version);
    const title = h("header.title", h("h1", "Reports"), h(".tools", SPANS.map(choice)));
    show(stack, title, hasCome(reply) ? figures(reply, span.days) : pending(reply));
  }

  return { title: "Reports", render };
}

function figures(report, days) {
  const periods = everyPeriod(report, days);
  const charts = CHARTS.map((it) => chart(periods, ...it));
  return [totals(report.total), h(".grid.halves", charts), failures(report.total)];
}

/** A report ends with the present period, whatever the browser's date, but may begin late. */
function everyPeriod({ by, periods }, days) {
  const last = Date.parse(periods.at(-1).start);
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
