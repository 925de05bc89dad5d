// Ticked jobs side by side, and what differs between the files of any two of them.

import { remember, setting } from "./address.js";
import { may, route } from "./api.js";
import { comparisonPanel } from "./comparison.js";
import { h, show } from "./dom.js";
import { plural } from "./format.js";
import { hasCome, lazily, pending } from "./lazy.js";
import { live, tasksOf } from "./live.js";
import { card, empty } from "./widgets.js";

export const MOST_COMPARED = 100;
const OPEN_AT_FIRST = 10;
const MOST_LINES = 3000;

export function compareView(root, ids, leaving) {
  const [head, choices, changes] = [h("div"), h(".tools"), h("div")];
  const comparison = comparisonPanel(leaving);
  const files = h("section.card", h("header", h("h2", "Changes"), choices), changes);
  const difference = lazily(leaving, { needsLink: false });
  let shown = null;
  root.append(h(".stack", head, comparison.element, files));

  function render() {
    const jobs = ids.map((id) => live.jobs.get(id)).filter(Boolean);
    const missing = ids.filter((id) => !live.jobs.has(id) && live.focus.includes(id));
    const rows = [...new Set(jobs.flatMap((job) => (job.counts ? tasksOf(job.id) : [job])))];
    const isAwaited = !rows.length && missing.length < ids.length;
    const note = missing.length > 0 && h("span.problem", `There is no job ${missing.join(", ")}.`);
    show(head, h("header.title", h("h1", "Comparison"), h(".tools", note)), isAwaited && pending());
    comparison.element.hidden = !rows.length;
    if (rows.length) comparison.update(plural(rows.length, "run"), rows);
    files.hidden = jobs.length < 2 || !may("user");
    if (!files.hidden) renderChanges(jobs);
  }

  function renderChanges(jobs) {
    const chosen = (name, place) => jobs.find((job) => job.id === setting(name)) ?? jobs[place];
    const [old, next] = [chosen("from", 0), chosen("to", 1)];
    show(choices, chooser("from", jobs, old), chooser("to", jobs, next));
    const version = [old, next].map((job) => `${job.version} ${job.submitted}`).join();
    const reply = difference(route("/ui/files/diff", { old: old.id, new: next.id }), version);
    // Drawn only once, so that what the user has opened stays open.
    if (!hasCome(reply)) show(changes, pending(reply));
    else if (reply !== shown) changes.replaceChildren(...described(reply, old.id, next.id));
    shown = reply;
  }

  return { title: `Jobs ${ids.join(", ")}`, render };
}

function chooser(name, jobs, chosen) {
  const onchange = (event) => {
    remember({ [name]: event.target.value });
    live.onChange();
  };
  const option = (job) => h("option", { value: job.id, selected: job === chosen }, `job ${job.id}`);
  return h("label", h("span.soft", name, " "), h("select", { onchange }, jobs.map(option)));
}

function described({ params, settings, files, caveats }, old, next) {
  const groups = [valueChanges("Params", params), valueChanges("Settings", settings)];
  const parts = [...groups.filter(Boolean), ...files.map(fileChange)];
  const same = parts.length ? "the same files" : "the same params, settings and files";
  return [
    ...caveats.map((text) => h("p.note", text)),
    ...parts,
    ...(files.length ? [] : [empty(`Jobs ${old} and ${next} have ${same}.`)]),
  ];
}

/** An entry, such as one of `[fetch]`, without the options that it leaves off. */
function spelt(value) {
  if (value?.constructor !== Object) return String(value).trim();
  const given = Object.entries(value).filter(([, it]) => it !== null && it !== false);
  return given.map(([key, it]) => `${key}=${spelt(it)}`).join(" ");
}

function valueChanges(title, changes) {
  const side = (sign, name, value) =>
    [value ?? []]
      .flat()
      .flatMap((it) => `${name} = ${spelt(it)}`.split("\n").map((line) => sign + line));
  const lines = Object.entries(changes).flatMap(([name, [old, next]]) => [
    ...side("-", name, old),
    ...side("+", name, next),
  ]);
  return lines.length > 0 && section(h("b", title), lines, true);
}

function fileChange({ path, change, patch }, place) {
  const lines = patch
    .replace(/^--- .*\n\+\+\+ .*\n(?=@@)/m, "")
    .replace(/\n$/, "")
    .split("\n");
  const [added, removed] = ["+", "-"].map((sign) => lines.filter((it) => it[0] === sign).length);
  const title = [
    h("code", path),
    h("span.label", change),
    h(
      "span.tools",
      added > 0 && h("span.added", `+${added}`),
      removed > 0 && h("span.removed", `−${removed}`),
    ),
  ];
  return section(title, lines, place < OPEN_AT_FIRST);
}

function section(title, lines, open) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  const line = (text) => h(`span${kinds[text[0]] ?? ""}`, text);
  const more = lines.length - MOST_LINES;
  const rest = more > 0 && h("span.hunk", `and ${plural(more, "more line")}`);
  const body = h("pre.patch", { tabindex: 0 }, lines.slice(0, MOST_LINES).map(line), rest);
  return h("details.change", { open }, h("summary", title), body);
}
