// A job's live log. Only its last lines cross the link; a search runs at the far end, over it all.

import { pause, route, stream } from "./api.js";
import { h, show } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { isFinal, now, taskCount } from "./live.js";
import { button } from "./widgets.js";

const FIRST_LINES = 200;
const MOST_LINES = 20000;
const LONGEST_LINE = 20000;
const COLOURS = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export function logPanel(id, leaving) {
  const screen = h("pre.log", { tabindex: 0, "aria-label": "Log" });
  const tools = h(".tools");
  const search = h("input.search", { type: "search", placeholder: "Search the whole log" });
  const wanted = { tail: FIRST_LINES, build: null, sought: "", looks: 0 };
  let [job, shown, note, typing] = [null, "", "", 0];
  let tally = null; // of what is on the screen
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
    // Following takes an array's tasks in turn, and so would stay with the first that runs.
    const follow = !job.counts || build;
    const query = { job: id, follow, tail: linesEach(build), build, sought: wanted.sought };
    const path = route("/ui/log", query);
    const idle = !query.tail || (document.hidden && !isFinal(job));
    const version = [
      path,
      job.attempt,
      idle,
      wanted.looks,
      follow ? job.started : job.state,
    ].join();
    if (version !== shown) {
      shown = version;
      reading.abort();
      reading = new AbortController();
      note = "";
      if (!query.tail || wanted.sought !== tally?.sought) clear();
      screen.dataset.empty = "There are too many tasks to show here. Open one, or search them all.";
      if (!idle) read(path, wanted.sought, reading.signal);
    }
    drawTools();
  }

  function clear() {
    screen.replaceChildren();
    tally = null;
  }

  /** An array's tasks share the lines between them. A search gives each at least one. */
  function linesEach(build) {
    const tasks = job.counts && !build ? taskCount(job) : 1;
    return Math.max(Math.floor(wanted.tail / tasks), wanted.sought ? 1 : 0);
  }

  /** After a cut, what is on the screen stays until the log is open again. */
  async function read(path, sought, signal) {
    screen.dataset.empty = sought ? "Searching…" : "Waiting for output…";
    while (!signal.aborted) {
      let write = null;
      try {
        await stream(path, signal, (pieces) => {
          if (!write) {
            clear();
            [note, write] = ["", writer(screen, sought)];
            tally = { sought, lines: 0, counts: new Map(), at: now(), isOver: false };
          }
          for (const it of pieces) if (it.log != null) tally.counts.set(it.log, it);
          tally.lines += write(pieces.map((it) => it.text ?? "").join(""));
          if (sought && tally.counts.size && !job.counts)
            screen.dataset.empty = "No line matches so far.";
          drawTools();
        });
        tally.isOver = true;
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
    const build = wanted.build ?? job.state === "building";
    const isArray = job.counts && !build;
    const lines = screen.childElementCount - (screen.lastChild?.textContent === "");
    const total = (key) => [...tally.counts.values()].reduce((sum, it) => sum + it[key], 0);
    const unfinished = lines > 0 && screen.lastChild.textContent !== "";
    // An array's tasks are counted one after another, so its sum is known only at the end.
    const isCounted = tally && (tally.isOver || (tally.counts.size > 0 && !isArray));
    const matches =
      isCounted && Math.max(total("lines"), total("omitted") + tally.lines + unfinished);
    const found = isCounted ? `${count(matches)} matching` : "searching…";
    const words = [
      wanted.sought && found + (matches > lines && lines ? `, ${count(lines)} shown` : ""),
      !wanted.sought &&
        isArray &&
        linesEach(build) > 0 &&
        `the last ${plural(linesEach(build), "line")} of each task`,
      !wanted.sought && !build && job.restart > 0 && `since restart ${job.restart}`,
      isArray && tally && !isFinal(job) && `at ${moment(tally.at * 1000)}`,
    ];
    const hasMore = wanted.sought ? matches > lines : lines >= wanted.tail || isArray;
    show(
      tools,
      h("span.soft", { role: "status" }, note || words.filter(Boolean).join(", ")),
      isArray && !isFinal(job) && button("Refresh", () => choose({ looks: wanted.looks + 1 })),
      hasMore &&
        wanted.tail < MOST_LINES &&
        button("More", () => choose({ tail: wanted.tail * 10 })),
      job.build &&
        button(build ? "Job's log" : "Build's log", () => choose({ build: !build }), "plain", {
          "data-key": "build",
        }),
    );
  }

  return {
    update,
    element: h("section.card.console", h("header", h("h2", "Log"), search, tools), screen),
  };
}

/** A function that puts text on the screen, and says how many lines that ended. */
function writer(screen, sought) {
  let unfinished = "";
  return (text) => {
    if (!text) return 0;
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 30;
    const lines = (unfinished + text).split("\n").slice(-MOST_LINES);
    unfinished = lines.at(-1).slice(-LONGEST_LINE);
    screen.lastChild?.remove();
    screen.append(...lines.map((line) => h("div", marked(asSeen(line), sought))));
    for (let extra = screen.childElementCount - MOST_LINES; extra > 0; extra--)
      screen.firstChild.remove();
    if (atEnd) screen.scrollTop = screen.scrollHeight;
    return text.split("\n").length - 1;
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
