// The pieces that several views share.

import { json, may } from "./api.js";
import { h } from "./dom.js";
import { count, duration, plural, seconds } from "./format.js";
import { isFinal, now } from "./live.js";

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

export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}` }, text);

export const button = (text, onclick, kind = "plain", more = {}) =>
  h(`button.${kind}`, { type: "button", onclick, ...more }, text);

export const empty = (...text) => h("p.empty", ...text);

export const card = (title, tools, ...body) =>
  h("section.card", h("header", h("h2", title), h(".tools", tools)), ...body);

export const table = (titles, rows) =>
  h(".scroll", h("table", h("thead", h("tr", titles.map(heading))), h("tbody", rows)));

const heading = (title) => (title instanceof Node ? title : h("th", title));

export const pairs = (values, most = Infinity) =>
  Object.entries(values)
    .slice(0, most)
    .map(([name, value]) => h("span.pair", h("span", name), " ", value));

export function runTime(job) {
  return job.started ? duration((seconds(job.ended) ?? now()) - seconds(job.started)) : "";
}

/** An array's tasks by state, as a bar. */
export function progress({ counts }) {
  const entries = Object.entries(counts);
  const total = entries.reduce((sum, [, number]) => sum + number, 0);
  const ended = entries.reduce((sum, [state, n]) => sum + (isFinal({ state }) ? n : 0), 0);
  const order = ["succeeded", "failed", "cancelled", "running", "paused", "waiting"];
  const parts = entries
    .sort(([a], [b]) => order.indexOf(groupOf(a)) - order.indexOf(groupOf(b)))
    .map(([state, n]) => h(`i.${groupOf(state)}`, { style: { width: `${(100 * n) / total}%` } }));
  const title = entries.map(([state, number]) => `${count(number)} ${state}`).join(", ");
  return h("span.progress", { title }, h("span.bar", parts), `${count(ended)}/${count(total)}`);
}

export function toast(text, failed = false) {
  const note = h(failed ? ".toast.failed" : ".toast", { onclick: () => note.remove() }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), failed ? 12000 : 4000);
}

const among = (states) => (job) =>
  Object.keys(job.counts ?? { [job.state]: 1 }).some((state) => states.includes(state));

const VERBS = [
  ["pause", "Pause", among(["running", "building", ...GROUPS.waiting])],
  ["resume", "Resume", among(GROUPS.paused)],
  ["rerun", "Run again", isFinal],
  ["stop", "Stop", (job) => !isFinal(job)],
];

/** A button for each verb, which acts on those of the jobs that it suits. */
export function controls(jobs, afterwards = () => {}) {
  if (!may("user")) return [];
  return VERBS.map(([verb, title, suits]) => {
    const ids = jobs.filter(suits).map((job) => job.id);
    const act = () => control(verb, ids).then((done) => done && afterwards());
    return button(title, act, verb === "stop" ? "danger" : "plain", { disabled: !ids.length });
  });
}

async function control(verb, ids) {
  const what = ids.length > 1 ? plural(ids.length, "job") : `job ${ids[0]}`;
  if (verb === "stop" && !confirm(`Stop ${what}?`)) return false;
  try {
    const effects = await json("/ui/control", { body: { verb, ids } });
    const refusals = effects.filter((effect) => effect.error).map((effect) => effect.text);
    const outcomes = new Set(effects.map((effect) => effect.text));
    if (refusals.length) toast(refusals.slice(0, 4).join("\n"), true);
    else toast(`${what}: ${[...outcomes].join(", ")}`);
    return !refusals.length;
  } catch (error) {
    toast(error.message, true);
    return false;
  }
}
