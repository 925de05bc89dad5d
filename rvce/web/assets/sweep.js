// The tasks of a sweep or an array: params against metrics, sorted by any column.

import { h } from "./dom.js";
import { compare, count, seconds } from "./format.js";
import { live, now } from "./live.js";
import { badge, button, card, empty, jobLink, runTime, table } from "./widgets.js";

const PAGE = 200;

export function sweepPanel(id, onChange) {
  let [sortedBy, direction, most] = [0, 1, PAGE];

  function heading(column, place) {
    const order = place === sortedBy && (direction > 0 ? "ascending" : "descending");
    const sort = () => {
      [sortedBy, direction] = [place, place === sortedBy ? -direction : 1];
      onChange();
    };
    return h(`th.${column.kind}`, { "aria-sort": order }, button(column.title, sort, "sort"));
  }

  return (job) => {
    const tasks = [...live.jobs.values()].filter((task) => task.id.startsWith(`${id}_`));
    if (!tasks.length) return card("Tasks", [], empty("Looking…"));
    const columns = columnsOf(tasks, job);
    const { value } = columns[sortedBy] ?? columns[0];
    // A task with no value comes last, whichever way the column is sorted.
    tasks.sort((a, b) => {
      const [first, second] = [value(a), value(b)];
      const missing = (first == null) - (second == null);
      return missing || direction * compare(first, second) || compare(a.id, b.id);
    });
    const total = Object.values(job.counts).reduce((sum, number) => sum + number);
    const rows = tasks.slice(0, most).map((task) =>
      h(
        "tr",
        columns.map((it) => it.cell(task)),
      ),
    );
    const showMore = () => {
      most += 5 * PAGE;
      onChange();
    };
    return card(
      "Tasks",
      total > tasks.length && h("span.soft", `the first ${count(tasks.length)} of ${count(total)}`),
      h(".tall", table(columns.map(heading), rows)),
      tasks.length > most && h("footer", button("Show more", showMore)),
    );
  };
}

function columnsOf(tasks, job) {
  const names = (key) => [...new Set(tasks.flatMap((task) => Object.keys(task[key])))];
  const varies = (name) => tasks.some((task) => task.params[name] !== job.params[name]);
  const column = (title, kind, value, shown = value) => ({
    title,
    kind,
    value,
    cell: (task) => h(`td.${kind}`, shown(task)),
  });
  const time = (task) => task.started && (seconds(task.ended) ?? now()) - seconds(task.started);
  const doing = (task) => task.reason ?? task.stage;
  return [
    column(
      "Task",
      "name",
      (task) => task.id,
      (task) => jobLink(task.id),
    ),
    column(
      "State",
      "plain",
      (task) => task.state,
      (task) => badge(task.state),
    ),
    ...names("params")
      .filter(varies)
      .map((name) => column(name, "number", (it) => it.params[name])),
    ...names("metrics").map((name) => metricColumn(name, tasks)),
    column("Stage or reason", "wide.soft", doing),
    column("Time", "number", time, runTime),
  ];
}

/** A bar behind each figure shows where it lies between the lowest and the highest. */
function metricColumn(name, tasks) {
  const value = (task) => task.metrics[name];
  const numbers = tasks.map((task) => Number(value(task))).filter(Number.isFinite);
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  const cell = (task) => {
    const share = (Number(value(task)) - low) / (high - low);
    const bar = Number.isFinite(share) && h("i", { style: { width: `${6 + 94 * share}%` } });
    return h("td.number.metric", h("span", bar, h("span", value(task))));
  };
  return { title: name, kind: "number.metric", value, cell };
}
