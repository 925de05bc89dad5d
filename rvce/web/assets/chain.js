// A job with those that it waits for and those that wait for it, drawn from left to right.

import { h } from "./dom.js";
import { compare } from "./format.js";
import { live, wholeJobs } from "./live.js";
import { badge, card, groupOf, progress, runTime } from "./widgets.js";

const MOST_JOBS = 200;
const [WIDTH, HEIGHT, ACROSS, DOWN] = [190, 62, 52, 14];

export function chainCard(job) {
  const { nodes, isCut } = related(job);
  if (nodes.size < 2 || job.id.includes("_")) return null;
  const { columns, edges } = layers(nodes);
  const height = place(columns);
  const width = columns.length * (WIDTH + ACROSS) - ACROSS;
  const size = { width: `${width}px`, height: `${height}px` };
  return card(
    "Chain",
    isCut && h("span.soft", `the nearest ${MOST_JOBS} jobs`),
    h(
      ".scroll.tall-graph",
      h(
        ".graph",
        { style: size },
        h("svg", { width, height, "aria-hidden": "true" }, edges.map(edge)),
        columns.flat().map((node) => node.id && box(node, job.id)),
      ),
    ),
  );
}

/** By id, each job's node. A job that the far end no longer has is still drawn. */
function related(job) {
  const followers = Map.groupBy(
    wholeJobs().flatMap((it) => it.after.map((id) => [id, it.id])),
    ([id]) => id,
  );
  const nodes = new Map();
  const wanted = new Set([job.id, ...job.chain]);
  for (const id of wanted) {
    if (nodes.size === MOST_JOBS) break;
    const found = live.jobs.get(id);
    // Only for the job itself and its chain does the far end send all that they wait for.
    const isNear = id === job.id || job.chain.includes(id) || job.after.includes(id);
    nodes.set(id, { id, job: found, isGone: !found && isNear && live.focus.includes(job.id) });
    for (const other of found?.after ?? []) wanted.add(other);
    for (const [, other] of followers.get(id) ?? []) wanted.add(other);
  }
  return { nodes, isCut: wanted.size > nodes.size };
}

/** An edge gets a waypoint in each column that it crosses, so that it passes behind no job. */
function layers(nodes) {
  const [columns, edges] = [[], []];
  const add = (node, column, before) =>
    (columns[column] ??= []).push(Object.assign(node, { column, before })) && node;
  const visit = (node) => {
    if (node.isSeen) return node;
    node.isSeen = true;
    const earlier = (node.job?.after ?? [])
      .filter((id) => nodes.has(id))
      .map((id) => visit(nodes.get(id)));
    const placed = earlier.filter((it) => it.column != null); // `job alter` could make a circle
    const column = Math.max(-1, ...placed.map((it) => it.column)) + 1;
    const routes = placed.map((from) => {
      const stops = [from];
      for (let at = from.column + 1; at < column; at++) stops.push(add({}, at, [stops.at(-1)]));
      return stops;
    });
    edges.push(...routes.map((stops) => [...stops, node]));
    return add(
      node,
      column,
      routes.map((stops) => stops.at(-1)),
    );
  };
  [...nodes.values()].sort((a, b) => compare(a.id, b.id)).forEach(visit);
  return { columns, edges };
}

/** Give each node an `x` and the `y` of its middle, near what it follows. Returns the height. */
function place(columns) {
  const tall = (node) => (node.id ? HEIGHT : 0) + DOWN;
  const total = (column) => column.reduce((sum, node) => sum + tall(node), 0);
  const height = Math.max(...columns.map(total));
  const pull = ({ before }) => before.reduce((sum, it) => sum + it.y, 0) / (before.length || 1);
  for (const column of columns) {
    let top = (height - total(column)) / 2;
    for (const node of column.sort((a, b) => pull(a) - pull(b))) {
      Object.assign(node, { x: node.column * (WIDTH + ACROSS), y: top + tall(node) / 2 });
      top += tall(node);
    }
  }
  return height;
}

function edge(stops) {
  let d = `M${stops[0].x + WIDTH} ${stops[0].y}`;
  stops.slice(1).forEach(({ id, x, y }, place) => {
    const middle = x - ACROSS / 2;
    d += `C${middle} ${stops[place].y} ${middle} ${y} ${x - 8} ${y}`;
    d += id ? `H${x - 2}m-5 -4l5 4l-5 4` : `H${x + WIDTH}`;
  });
  return h("path", { d, "data-key": `${stops[0].id}>${stops.at(-1).id}` });
}

function box({ id, job, isGone, x, y }, current) {
  const style = {
    left: `${x}px`,
    top: `${y - HEIGHT / 2}px`,
    width: `${WIDTH}px`,
    height: `${HEIGHT}px`,
  };
  const after = job?.after.length ? `after ${job.after.join(", ")}` : "";
  const title = [job?.name, after, job?.reason].filter(Boolean).join("\n");
  const options = { href: `#/jobs/${id}`, style, title, "data-key": id };
  return h(
    `a.node.${job ? groupOf(job.state) : "cancelled"}`,
    { ...options, "aria-current": id === current && "page" },
    h("span", h("span.soft", id), " ", h("b", job?.name)),
    job
      ? h("span", badge(job.state), job.counts ? progress(job) : h("span.soft", runTime(job)))
      : h("span.soft", isGone ? "removed" : "open it to see"),
  );
}
