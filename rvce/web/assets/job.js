// One job or task. What is not in the stream is asked for only when the job has changed.

import { act, actionButton, controls } from "./actions.js";
import { may, request } from "./api.js";
import { chainCard } from "./chain.js";
import { comparisonPanel } from "./comparison.js";
import { curvesPanel } from "./curves.js";
import { h, show } from "./dom.js";
import { filesPanel } from "./files.js";
import { count, duration, moment, shortVersion, size } from "./format.js";
import { hasCome, lazily, pending } from "./lazy.js";
import { live, taskCount, tasksOf } from "./live.js";
import { logPanel } from "./log.js";
import { portTools } from "./ports.js";
import { downloadButton, resultsPanel } from "./results.js";
import { badge, button, card, empty, jobLink, pairs, progress, runTime, table } from "./widgets.js";

export function jobView(root, [id], leaving) {
  const [head, side, replay] = [h(".stack"), h(".stack"), h("div")];
  const [tasks, curves] = [comparisonPanel(leaving), curvesPanel(leaving)];
  const [log, files] = [logPanel(id, leaving), filesPanel(id, leaving)];
  const results = resultsPanel(id, leaving, files);
  const history = lazily(leaving, { keeps: true });
  const columns = h(".columns", log.element, side);
  const inside = h(".stack", tasks.element, curves.element, columns, replay, files.element);
  files.element.hidden = !may("user");
  root.append(h(".stack", head, inside));

  function render() {
    const job = live.jobs.get(id);
    inside.hidden = !job || id.includes("/");
    if (!job)
      return show(head, live.focus.includes(id) ? empty(`There is no job ${id}.`) : pending());
    const openReplay = (title) =>
      act(title, (it) => showReplay(id, replay, it), { leaving, cancels: true });
    const tools = !inside.hidden && [
      !job.counts &&
        job.started &&
        actionButton("Replay", `Fetching the trace of job ${id}`, openReplay),
      downloadButton(id),
    ];
    show(head, heading(job, tools), chainCard(job));
    if (inside.hidden) return;
    renderTasks(job);
    curves.update([job]);
    log.update(job);
    if (may("user")) files.update(job);
    const events = history(
      `/jobs/${id}/history`,
      [job.attempt, job.state, job.stage, job.notes.length].join(),
    );
    show(side, stepsCard(job), results(job), historyCard(events));
  }

  function renderTasks(job) {
    const listed = job.counts ? tasksOf(id) : [];
    tasks.element.hidden = !listed.length;
    if (!listed.length) return;
    const total = taskCount(job);
    tasks.update(
      "Tasks",
      listed,
      total > listed.length && `the first ${count(listed.length)} of ${count(total)}`,
    );
  }

  return { title: `Job ${id}`, render };
}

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
    "Failed at": job.failed_at,
    Version: shortVersion(job),
    Git: job.git && commit(job.git),
    Tags: job.tags.join(", "),
  };
  const known = Object.entries(facts).filter(([, value]) => value != null && value !== "");
  const line = (title, values) =>
    values.length > 0 && h(".line", { "data-key": title }, h("b", title), h("div", values));
  return h(
    "section.card.summary",
    { "data-key": "summary" },
    h(
      "header",
      h("h1", h("span.soft", task ? [jobLink(whole), task] : job.id), " ", job.name),
      badge(job.state),
      job.stage && h("span.stage", job.stage),
      job.counts && progress(job),
      h(".tools", tools, controls([job])),
    ),
    job.reason && h("p.reason", job.reason),
    job.warnings.map((warning) => h("p.reason.warning", `Warning: ${warning}`)),
    h(
      "dl",
      known.map(([name, value]) => h("div", h("dt", name), h("dd", String(value)))),
    ),
    // Tasks replace the job's defaults, and their table has what they really ran with.
    !(job.counts && tasksOf(job.id).length) && line("Params", pairs(job.params)),
    line("Metrics", pairs(job.metrics)),
    line("Ports", portTools(job)),
    line(
      "Notes",
      job.notes.map((note) => h("span.pair", note)),
    ),
  );
}

const commit = ({ commit, branch, dirty }) =>
  commit.slice(0, 8) + (branch ? ` on ${branch}` : "") + (dirty ? ", with changes" : "");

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

function historyCard(history) {
  if (!hasCome(history)) return card("History", [], pending(history));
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

async function showReplay(id, place, options) {
  const page = await (await request(`/jobs/${id}/trace`, options)).text();
  const frame = h("iframe", {
    src: "/ui/assets/frame.html",
    sandbox: "allow-scripts",
    title: "Replay",
  });
  frame.addEventListener("load", () => frame.contentWindow.postMessage(page, "*"), { once: true });
  const close = button("Close", () => place.replaceChildren());
  place.replaceChildren(card("Replay", close, frame));
  place.scrollIntoView({ behavior: "smooth" });
}
