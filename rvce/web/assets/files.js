// A job's folder at the far end: its files, a preview of one, and fetching those that are ticked.

import { act, actionButton, tell } from "./actions.js";
import { json, route } from "./api.js";
import { h, show } from "./dom.js";
import { compare, count, plural, size } from "./format.js";
import { hasCome, lazily, pending } from "./lazy.js";
import { live } from "./live.js";
import { previewPanel } from "./preview.js";
import { button, empty, jobLink, table } from "./widgets.js";

const HERE = {
  same: "here",
  "same size": "same size here",
  differs: "differs here",
  exists: "partly here",
};

export function filesPanel(id, leaving) {
  const [trail, tools, list] = [h("span.trail"), h(".tools"), h(".listing")];
  const preview = previewPanel(id, leaving, enter);
  const element = h(
    "section.card",
    h("header", h("h2", "Files"), trail, tools),
    h(".browser", list, preview.element),
  );
  const listing = lazily(leaving, { keeps: true });
  const ticked = new Set();
  let [folder, looks, isWanted, ended] = ["", 0, false, null];

  // A listing costs the link, so there is none until somebody could see it.
  const watcher = new IntersectionObserver((entries) => {
    isWanted ||= entries.some((entry) => entry.isIntersecting);
    live.onChange();
  });
  watcher.observe(element);
  leaving.addEventListener("abort", () => watcher.disconnect());

  function enter(path) {
    folder = path;
    ticked.clear();
    trail.tabIndex = -1;
    trail.focus(); // the row that had the focus is about to go
    live.onChange();
  }

  function lookAgain() {
    looks += 1;
    live.onChange();
  }

  function refresh() {
    preview.renew();
    lookAgain();
  }

  async function fetchTicked(title) {
    if (await fetchInto(title, id, [...ticked])) ticked.clear();
    lookAgain();
  }

  function row(entry, isOfTasks) {
    const { path, type } = entry;
    const name = path.slice(path.lastIndexOf("/") + 1) + (type === "folder" ? "/" : "");
    const onchange = (event) => {
      event.target.checked ? ticked.add(path) : ticked.delete(path);
      live.onChange();
    };
    const tick = {
      type: "checkbox",
      "aria-label": `Select ${path}`,
      checked: ticked.has(path),
      onchange,
    };
    const open = () =>
      type === "folder" ? enter(path) : preview.open(path, type === "file" ? entry.size : null);
    const total = size(entry.size) + (entry.at_least ? "+" : "");
    return h(
      path === preview.path() ? "tr.selected" : "tr",
      { "data-key": path },
      h("td.tick", !isOfTasks && type !== "other" && h("input", tick)),
      h(
        `td.wide.${type}`,
        { title: path },
        isOfTasks ? jobLink(path, name) : button(name, open, "link"),
        entry.target && h("span.soft", `→ ${entry.target}`),
      ),
      h("td.soft", !isOfTasks && HERE[entry.here]),
      h(
        "td.number.soft",
        { title: entry.files != null && plural(entry.files, "file") },
        ["file", "folder"].includes(type) && total,
      ),
    );
  }

  function rows({ entries, more, snapshot }, job) {
    const isOfTasks =
      job.counts &&
      !folder &&
      entries.some((it) => it.path.startsWith(`${id}_`)) &&
      snapshot !== "";
    const isFolder = (entry) => entry.type === "folder";
    const sorted = entries.toSorted((a, b) => isFolder(b) - isFolder(a) || compare(a.path, b.path));
    return [
      snapshot === "" &&
        h("p.note", "This is the workspace as it is now. Other jobs write there too."),
      entries.length
        ? table(
            [],
            sorted.map((it) => row(it, isOfTasks)),
          )
        : empty("This folder is empty."),
      more && h("p.note", `These are the first ${count(entries.length)} names.`),
    ];
  }

  function update(job) {
    if (job.ended && job.ended !== ended) preview.renew();
    ended = job.ended;
    const parts = folder ? folder.split("/") : [];
    const step = (name, depth) =>
      button(name, () => enter(parts.slice(0, depth).join("/")), "link", { "data-key": depth });
    show(trail, [`job ${id}`, ...parts].map(step));
    const title = `Fetching from job ${id}`;
    const text = ticked.size ? `Fetch ${count(ticked.size)}` : "Fetch";
    show(
      tools,
      button("Refresh", refresh),
      actionButton(text, title, fetchTicked, "plain", {
        disabled: !ticked.size,
        "data-key": "fetch",
      }),
    );
    const version = `${job.attempt} ${job.state} ${looks}`;
    const reply = isWanted ? listing(route("/ui/files", { job: id, path: folder }), version) : null;
    show(list, hasCome(reply) ? rows(reply, job) : pending(reply));
  }

  function open(path, bytes) {
    if (!path.startsWith(`${id}_`)) folder = path.split("/").slice(0, -1).join("/");
    ticked.clear();
    preview.open(path, bytes);
    element.scrollIntoView({ behavior: "smooth", block: "nearest" });
  }

  return { update, open, lookAgain, element };
}

/** Bring paths of a job's folder into the project or, with none, its results. Whether all came. */
export async function fetchInto(title, job, paths = []) {
  const work = (options) => json("/ui/files/fetch", { body: { job, paths }, ...options });
  const reply = await act(title, work, { cancels: true });
  if (!reply) return false;
  const { fetched, into, warnings, error } = reply;
  const place = into ? `${into}/` : "the project's folder";
  const came = `Fetched ${plural(fetched.files, "file")} (${size(fetched.bytes)}) into ${place}`;
  const nothing = error ? "Nothing was fetched" : "Nothing new to fetch";
  const lines = [...warnings, ...(error ? [error.message] : [])];
  tell(
    fetched.files ? came : nothing,
    lines,
    error ? "failed" : lines.length ? "paused" : "succeeded",
  );
  return !error;
}
