// One job or task. What is not in the stream is asked for only when the job has changed.

import { json, request } from "./api.js";
import { h, show } from "./dom.js";
import { compare, count, duration, moment, plural, size } from "./format.js";
import { live } from "./live.js";
import { logPanel } from "./log.js";
import { badge, button, card, controls, empty, jobLink, pairs, progress } from "./widgets.js";
import { runTime, table, toast } from "./widgets.js";
import { sweepPanel } from "./sweep.js";

export function jobView(root, id, signal) {
  const [head, tasks, side] = [h("div"), h("div"), h(".stack")];
  const replay = h("div");
  const log = logPanel(id, signal);
  const columns = h(".columns", log.element, side);
  const sweep = sweepPanel(id, render);
  const history = lazily(`/jobs/${id}/history`, signal, render);
  const results = lazily(`/jobs/${id}/results`, signal, render);
  root.append(h(".stack", head, tasks, columns, replay));

  function render() {
    const job = live.jobs.get(id);
    columns.hidden = !job || id.includes("/");
    if (!job) {
      show(tasks);
      return show(head, empty(live.focus.includes(id) ? `There is no job ${id}.` : "Looking…"));
    }
    const tools = [
      !columns.hidden &&
        !job.counts &&
        job.started &&
        button("Replay", () => showReplay(id, replay)),
      !columns.hidden && button("Download", () => download(id)),
    ];
    show(head, heading(job, tools));
    show(tasks, job.counts && sweep(job));
    if (columns.hidden) return;
    const phase = `${job.attempt} ${job.state}`;
    log.update(job);
    show(
      side,
      stepsCard(job),
      resultsCard(job, job.ended ? results(phase) : null),
      historyCard(history(`${phase} ${job.stage} ${job.notes.length}`)),
    );
  }

  return { title: `Job ${id}`, render };
}

/** A function that gives the latest reply, and asks again whenever its argument changes. */
function lazily(path, signal, onReply) {
  let [asked, busy, reply] = [null, false, null];
  return (version) => {
    if (version !== asked && !busy && live.link.state === "up") {
      [asked, busy] = [version, true];
      json(path, { signal })
        .catch((error) => {
          if (error.status === 503) asked = null;
          return error;
        })
        .then((answer) => {
          [busy, reply] = [false, answer];
          if (!signal.aborted && asked) onReply();
        });
    }
    return reply;
  };
}

const pending = (reply) => empty(reply instanceof Error ? reply.message : "Looking…");

function heading(job, tools) {
  const [whole, task] = job.id.match(/^(.*?)(_\d+)?$/).slice(1);
  const facts = {
    Host: job.host,
    Queue: job.queue,
    Project: job.project,
    User: job.user,
    Priority: job.priority || null,
    [`Id in ${job.backend}`]: job.backend_id,
    Attempt: job.attempt > 1 ? job.attempt : null,
    Restart: job.restart ? `${job.restart} of ${job.restarts}` : null,
    Submitted: moment(job.submitted),
    Started: moment(job.started),
    Time: runTime(job),
    "Exit code": job.exit_code,
    Tags: job.tags.join(", "),
  };
  const known = Object.entries(facts).filter(([, value]) => value != null && value !== "");
  const line = (title, values) => values.length > 0 && h("p.line", h("b", title), values);
  return h(
    "section.card.summary",
    h(
      "header",
      h("h1", h("span.soft", task ? [jobLink(whole), task] : job.id), " ", job.name),
      badge(job.state),
      job.stage && h("span.stage", job.stage),
      job.counts && progress(job),
      h(".tools", tools, controls([job])),
    ),
    job.reason && h("p.reason", job.reason),
    h(
      "dl",
      known.map(([name, value]) => h("div", h("dt", name), h("dd", String(value)))),
    ),
    line("Params", pairs(job.params)),
    line("Metrics", pairs(job.metrics)),
    line(
      "Notes",
      job.notes.map((note) => h("span.pair", note)),
    ),
  );
}

function stepsCard(job) {
  const steps = [job.build, ...job.steps.filter((step) => !step.id.endsWith(".0"))].filter(Boolean);
  const row = (step) =>
    h(
      "tr",
      { title: step.reason },
      h("td.name", step.name),
      h("td", badge(step.state), step.exit_code > 0 && h("span.soft", ` ${step.exit_code}`)),
      h("td.number", runTime(step)),
      h("td.number.soft", step.cpu_seconds == null ? "" : duration(step.cpu_seconds)),
      h("td.number.soft", step.peak_memory == null ? "" : size(step.peak_memory)),
    );
  const figures = ["Time", "CPU", "Memory"].map((title) => h("th.number", title));
  return (
    steps.length > 0 && card("Steps", [], table(["Step", "State", ...figures], steps.map(row)))
  );
}

function resultsCard(job, results) {
  if (!job.ended) return card("Results", [], empty("They are listed when the job ends."));
  if (!results?.files) return card("Results", [], pending(results));
  const { files, notes } = results;
  files.sort((a, b) => compare(a.path, b.path));
  const rows = files.map((file) =>
    h("tr", h("td.wide", { title: file.path }, file.path), h("td.number.soft", size(file.bytes))),
  );
  const total = `${plural(results.count, "file")}, ${size(results.bytes)}`;
  return card(
    "Results",
    files.length > 0 && h("span.soft", total),
    files.length ? h(".short", h("table", h("tbody", rows))) : empty("It left nothing to fetch."),
    results.count > files.length &&
      h("footer.soft", `and ${count(results.count - files.length)} more`),
    notes.map((note) => h("footer.soft", note)),
  );
}

function historyCard(history) {
  if (!Array.isArray(history)) return card("History", [], pending(history));
  const entry = (it) =>
    h(
      "li",
      h("time.soft", moment(it.at)),
      h(
        "span",
        h("b", it.action),
        " ",
        [it.id !== history[0].id && it.id, it.detail, it.reason].filter(Boolean).join(" · "),
        it.actor && h("span.soft", ` by ${it.actor}`),
      ),
    );
  return card("History", [], h("ol.history.short", history.slice(-300).reverse().map(entry)));
}

async function showReplay(id, place) {
  place.replaceChildren(card("Replay", [], empty("Fetching the trace…")));
  place.scrollIntoView({ behavior: "smooth" });
  try {
    const page = await (await request(`/jobs/${id}/trace`)).text();
    const frame = h("iframe", {
      src: "/ui/assets/frame.html",
      sandbox: "allow-scripts",
      title: "Replay",
    });
    frame.addEventListener("load", () => frame.contentWindow.postMessage(page, "*"), {
      once: true,
    });
    place.replaceChildren(
      card(
        "Replay",
        button("Close", () => place.replaceChildren()),
        frame,
      ),
    );
    place.scrollIntoView({ behavior: "smooth" });
  } catch (error) {
    place.replaceChildren(card("Replay", [], pending(error)));
  }
}

async function download(id) {
  toast(`Fetching the logs and results of job ${id}…`);
  try {
    const href = URL.createObjectURL(await (await request(`/jobs/${id}/archive`)).blob());
    h("a", { href, download: `job-${id}.tar.gz` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  } catch (error) {
    toast(error.message, true);
  }
}
