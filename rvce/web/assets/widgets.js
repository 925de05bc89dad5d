// The pieces that several views share.

import { h } from "./dom.js";
import { count, duration, seconds } from "./format.js";
import { isFinal, now, taskCount } from "./live.js";

export const GROUPS = {
  running: ["running", "building"],
  waiting: ["created", "queued", "dispatched", "retrying"],
  paused: ["paused", "held"],
  failed: ["failed", "timeout", "unknown"],
  succeeded: ["success"],
  cancelled: ["cancelled"],
};

export const groupOf = (state) => Object.keys(GROUPS).find((it) => GROUPS[it].includes(state));

export const badge = (state, tone = groupOf(state)) => h(`span.badge.${tone}`, state);

export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}`, "data-key": id }, text);

/** One that is `disabled` can still have the focus, which pressing Pause would otherwise lose. */
export function button(text, onclick, kind = "plain", { disabled, ...more } = {}) {
  const state = disabled ? { "aria-disabled": "true" } : { onclick };
  return h(`button.${kind}`, { type: "button", "data-key": text, ...state, ...more }, text);
}

export const empty = (...text) => h("p.empty", ...text);

export const waiting = (text) => h("p.empty", { role: "status" }, h("span.spinner"), text);

export const card = (title, tools, ...body) =>
  h(
    "section.card",
    { "data-key": title },
    h("header", h("h2", title), h(".tools", tools)),
    ...body,
  );

export const table = (titles, rows) =>
  h(
    ".scroll",
    h("table", titles.length > 0 && h("thead", h("tr", titles.map(heading))), h("tbody", rows)),
  );

const heading = (title) => (title instanceof Node ? title : h("th", title));

export const pairs = (values, most = Infinity) =>
  Object.entries(values)
    .slice(0, most)
    .map(([name, value]) => h("span.pair", h("span", name), " ", value));

/** In seconds, over all the segments of a job that restarts. */
export function ranFor({ started, ended, before = 0 }) {
  return started ? before + (seconds(ended) ?? now()) - seconds(started) : before || null;
}

export function runTime(job) {
  return ranFor(job) == null ? "" : duration(ranFor(job));
}

/** An array's tasks by state, as a bar. */
export function progress(job) {
  const entries = Object.entries(job.counts);
  const total = taskCount(job);
  const ended = entries.reduce((sum, [state, n]) => sum + (isFinal({ state }) ? n : 0), 0);
  const order = ["succeeded", "failed", "cancelled", "running", "paused", "waiting"];
  const parts = entries
    .sort(([a], [b]) => order.indexOf(groupOf(a)) - order.indexOf(groupOf(b)))
    .map(([state, n]) => h(`i.${groupOf(state)}`, { style: { width: `${(100 * n) / total}%` } }));
  const title = entries.map(([state, number]) => `${count(number)} ${state}`).join(", ");
  return h("span.progress", { title }, h("span.bar", parts), `${count(ended)}/${count(total)}`);
}
