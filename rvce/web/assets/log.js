// A job's live log. Only its last lines cross the link; a search runs at the far end, over it all.

import { pause, stream } from "./api.js";
import { h, show } from "./dom.js";
import { count, plural } from "./format.js";
import { isFinal } from "./live.js";
import { button } from "./widgets.js";

const FIRST_LINES = 200;
const MOST_LINES = 20000;
const LONGEST_LINE = 20000;
const SPECIAL = /[\\^$.*+?()[\]{}|]/g;
const COLOURS = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export function logPanel(id, leaving) {
  const screen = h("pre.log", { tabindex: 0, "aria-label": "Log" });
  const tools = h(".tools");
  const search = h("input.search", { type: "search", placeholder: "Search the whole log" });
  const wanted = { tail: FIRST_LINES, build: null, sought: "" };
  let [job, shown, note, typing] = [null, "", "", 0];
  let reading = new AbortController();

  search.ariaLabel = "Search the log";
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => choose({ sought: search.value }), 400);
  };
  // A browser gives a site few connections, so a tab that is out of sight gives its own back.
  document.addEventListener("visibilitychange", () => update(), { signal: leaving });
  leaving.addEventListener("abort", () => reading.abort());

  function update(latest) {
    job = latest ?? job;
    if (!job || leaving.aborted) return;
    const build = wanted.build ?? job.state === "building";
    const query = new URLSearchParams({ follow: true, skip: true, tail: linesEach(build), build });
    if (wanted.sought) query.set("grep", `(?i)${wanted.sought.replace(SPECIAL, "\\$&")}`);
    const idle = !linesEach(build) || (document.hidden && !isFinal(job));
    const version = [query, job.attempt, idle].join();
    if (version !== shown) {
      shown = version;
      reading.abort();
      reading = new AbortController();
      if (!linesEach(build)) screen.replaceChildren();
      screen.dataset.empty = "There are too many tasks to show here. Open one, or search them all.";
      if (!idle) read(`/jobs/${id}/logs?${query}`, wanted.sought, reading.signal);
    }
    drawTools();
  }

  /** An array's tasks share the lines between them. A search gives each at least one. */
  function linesEach(build) {
    const tasks = job.counts && !build ? Object.values(job.counts).reduce((a, b) => a + b) : 1;
    return Math.max(Math.floor(wanted.tail / tasks), wanted.sought ? 1 : 0);
  }

  async function read(path, sought, signal) {
    while (!signal.aborted) {
      const write = writer(screen, sought);
      try {
        await stream(path, signal, (text) => {
          note = "";
          write(text);
        });
        write("");
        screen.dataset.empty = sought ? "No line matches." : "Nothing to show.";
        return drawTools();
      } catch (error) {
        if (signal.aborted) return;
        note = error.status < 500 ? error.message : "waiting for the link";
        drawTools();
        if (error.status < 500) return;
        await pause(3);
      }
    }
  }

  function choose(change) {
    Object.assign(wanted, change);
    update();
  }

  function drawTools() {
    const lines = screen.childElementCount - (screen.lastChild?.textContent === "");
    const build = wanted.build ?? job.state === "building";
    const cut = lines >= wanted.tail || job.counts;
    const each =
      job.counts &&
      !build &&
      linesEach(build) > 0 &&
      `the last ${plural(linesEach(build), "line")} of each task`;
    show(
      tools,
      h("span.soft", note || (wanted.sought ? `${count(lines)} matching` : each)),
      cut && wanted.tail < MOST_LINES && button("More", () => choose({ tail: wanted.tail * 10 })),
      job.build && button(build ? "Job's log" : "Build's log", () => choose({ build: !build })),
    );
  }

  return {
    update,
    element: h("section.card.console", h("header", h("h2", "Log"), search, tools), screen),
  };
}

/** A function that takes text. What was on the screen stays there until it is first called. */
function writer(screen, sought) {
  let [unfinished, fresh] = ["", true];
  screen.dataset.empty = "Waiting for output…";
  return (text) => {
    const atEnd = fresh || screen.scrollHeight - screen.scrollTop - screen.clientHeight < 30;
    if (fresh) screen.replaceChildren();
    if (!text) return;
    fresh = false;
    const lines = (unfinished + text).split("\n").slice(-MOST_LINES);
    unfinished = lines.at(-1).slice(-LONGEST_LINE);
    screen.lastChild?.remove();
    screen.append(...lines.map((line) => h("div", marked(asSeen(line), sought))));
    for (let extra = screen.childElementCount - MOST_LINES; extra > 0; extra--)
      screen.firstChild.remove();
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  };
}

/** As a terminal would leave it: a progress bar's last state, and no colour codes. */
function asSeen(line) {
  return line.slice(0, LONGEST_LINE).replace(COLOURS, "").split("\r").findLast(Boolean) ?? "";
}

function marked(line, sought) {
  const at = sought ? line.toLowerCase().indexOf(sought.toLowerCase()) : -1;
  if (at < 0) return line;
  const end = at + sought.length;
  return [line.slice(0, at), h("mark", line.slice(at, end)), line.slice(end)];
}
