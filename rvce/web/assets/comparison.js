// Jobs or tasks side by side: what differs between them, what came of it, and their curves.

import { remember, setting } from "./address.js";
import { MOST_LINES, curvesPanel } from "./curves.js";
import { h, show } from "./dom.js";
import { compare, duration, shortVersion, size } from "./format.js";
import { live } from "./live.js";
import { badge, button, card, jobLink, pairs, ranFor, runTime, table } from "./widgets.js";

const PAGE = 200;
const NO_NUMBER = /^[-+]?(nan|n\/a|none|null|)$/i;
const UNITS = { memory: size, disk: size, time: duration };

export function comparisonPanel(leaving) {
  const [top, curves] = [h("div"), curvesPanel(leaving)];
  let most = PAGE;

  function update(title, jobs, note) {
    jobs.sort((a, b) => compare(a.id, b.id));
    const lines = drawn(jobs);
    const columns = columnsOf(jobs);
    const sortedBy = columns.find((column) => column.key === setting("sort")) ?? columns[0];
    const direction = setting("order") === "down" ? -1 : 1;
    const heading = (column) => {
      const order = column === sortedBy && (direction > 0 ? "ascending" : "descending");
      const sort = () => {
        remember({ sort: column.key, order: order === "ascending" ? "down" : "up" });
        live.onChange();
      };
      const options = { "aria-sort": order, "data-key": column.key };
      return h(`th.${column.kind}`, options, button(column.title, sort, "sort"));
    };
    const hasCurves = jobs.some(hasNumbers);
    const row = (job) =>
      h(
        "tr",
        { "data-key": job.id },
        hasCurves && h("td.tick", hasNumbers(job) && drawTick(job, lines)),
        columns.map((column) => column.cell(job)),
      );
    const rows = jobs.toSorted((a, b) => order(sortedBy.rank(a), sortedBy.rank(b), direction));
    const showMore = () => {
      most += 5 * PAGE;
      live.onChange();
    };
    const alike = Object.entries(jobs[0].params).filter(
      ([name]) => !varies(jobs, (it) => it.params[name]),
    );
    show(
      top,
      card(
        title,
        note && h("span.soft", note),
        h(
          ".tall",
          table(
            [hasCurves && h("th.tick"), ...columns.map(heading)].filter(Boolean),
            rows.slice(0, most).map(row),
          ),
        ),
        jobs.length > most && h("footer", button("Show more", showMore)),
        alike.length > 0 &&
          h(
            "footer.alike",
            h("span.pair.soft", "The same in all:"),
            pairs(Object.fromEntries(alike)),
          ),
      ),
    );
    curves.update(lines.map((id) => jobs.find((job) => job.id === id)));
  }

  return { update, element: h(".stack", top, curves.element) };
}

const hasNumbers = (job) => Object.keys(job.metrics).length > 0;

/** The ids that are drawn. One keeps its place, and so its colour, when another is taken out. */
function drawn(jobs) {
  const first = () => jobs.slice(0, MOST_LINES).map((job) => job.id);
  const ids = setting("draw")?.split(",").slice(0, MOST_LINES) ?? first();
  return ids.map((id) => (jobs.some((job) => job.id === id) ? id : ""));
}

function drawTick(job, lines) {
  const place = lines.indexOf(job.id);
  const free = lines.includes("") ? lines.indexOf("") : lines.length;
  const onchange = () => {
    const draw = [...lines];
    draw[place < 0 ? Math.min(free, MOST_LINES - 1) : place] = place < 0 ? job.id : "";
    remember({ draw });
    live.onChange();
  };
  const label = `Draw ${job.id}`;
  const options = { type: "checkbox", "aria-label": label, title: label, checked: place >= 0 };
  return h(place < 0 ? "input" : `input.series-${place}`, { ...options, onchange });
}

/** Numbers come before text, and whatever has no value comes last, in either direction. */
function order(a, b, direction) {
  const tier = (it) => (typeof it === "number" ? 0 : NO_NUMBER.test(it ?? "") ? 2 : 1);
  if (tier(a) !== tier(b) || tier(a) === 2) return tier(a) - tier(b);
  return direction * (tier(a) ? compare(a, b) : a - b);
}

const varies = (jobs, value) => jobs.some((job) => value(job) !== value(jobs[0]));

function columnsOf(jobs) {
  const column = (key, title, kind, rank, shown = rank) => {
    const cell = (job) => h(`td.${kind}`, { "data-key": key }, shown(job));
    return { key, title, kind, rank, cell };
  };
  const names = (group) => [...new Set(jobs.flatMap((job) => Object.keys(job[group])))];
  const differing = (group) => names(group).filter((name) => varies(jobs, (it) => it[group][name]));
  const param = (name) =>
    column(`param.${name}`, name, "number", rankOf("params", name), (job) => job.params[name]);
  const resource = (name) => {
    const value = (job) => job.resources[name];
    const shown = (job) => value(job) != null && (UNITS[name] ?? String)(value(job));
    return column(
      `resource.${name}`,
      name === "time" ? "time limit" : name,
      "number",
      value,
      shown,
    );
  };
  // With `ranks = ${ranks}`, one column says it all.
  const isRepeat = (name) => jobs.every((job) => job.params[name] === String(job.resources[name]));
  const [name, version] = [(job) => job.name, (job) => shortVersion(job)];
  return [
    column(
      "id",
      "Job",
      "name",
      (job) => job.id,
      (job) => jobLink(job.id),
    ),
    column(
      "state",
      "State",
      "plain",
      (job) => job.state,
      (job) => badge(job.state),
    ),
    varies(jobs, name) && column("name", "Name", "name", name),
    varies(jobs, version) && column("version", "Version", "soft", version),
    ...differing("params")
      .filter((it) => !isRepeat(it))
      .map(param),
    ...differing("resources").map(resource),
    ...names("metrics").map((it) => metricColumn(it, jobs)),
    column("reason", "Stage or reason", "wide.soft", (job) => job.reason ?? job.stage),
    column("time", "Time", "number", ranFor, runTime),
  ].filter(Boolean);
}

const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : null);

const rankOf = (group, name) => (job) => own(job.numbers[group], name) ?? own(job[group], name);

/** A bar behind each figure shows where it lies between the lowest and the highest. */
function metricColumn(name, jobs) {
  const [key, rank] = [`metric.${name}`, rankOf("metrics", name)];
  const isFinite = (value) => typeof value === "number" && Math.abs(value) < Number.MAX_VALUE;
  const numbers = jobs.map(rank).filter(isFinite);
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  const cell = (job) => {
    const width = `${6 + (94 * (rank(job) - low)) / (high - low)}%`;
    const bar = isFinite(rank(job)) && high > low && h("i", { style: { width } });
    return h(
      "td.number.metric",
      { "data-key": key },
      h("span", bar, h("span", own(job.metrics, name))),
    );
  };
  return { key, title: name, kind: "number.metric", rank, cell };
}
