// What the user sets off. Each action shows its progress until it ends, and then how it ended.

import { json, may, withoutFlags } from "./api.js";
import { h, show } from "./dom.js";
import { compare, duration, plural, size } from "./format.js";
import { isFinal, live } from "./live.js";
import { GROUPS, button } from "./widgets.js";

const IN_DOUBT = "The link failed first. When it is back, look at the job before you try again.";
const running = new Map();

/** Run `work(options)`, unless an action with this title is under way. It gives null if it fails. */
export async function act(title, work, { leaving = null, cancels = false } = {}) {
  if (running.has(title)) return null;
  const control = new AbortController();
  const progress = Math.random().toString(36).slice(2);
  const signal = leaving ? AbortSignal.any([leaving, control.signal]) : control.signal;
  running.set(title, { progress, began: performance.now(), control: cancels && control });
  live.onChange();
  try {
    return await work({ progress, signal });
  } catch (error) {
    if (!signal.aborted && error.status !== 401) tellOfFailure(title, error);
    return null;
  } finally {
    running.delete(title);
    live.onChange();
  }
}

function tellOfFailure(title, { status, message }) {
  if (status === 503) tell(`${title} got no answer`, [message, IN_DOUBT], "failed");
  else tell(`${title} failed`, [message], "failed");
}

/** A button for an action, which does nothing while that is under way. */
export function actionButton(text, title, start, kind = "plain", more = {}) {
  // The second click of a double click may find another verb in the button.
  const onclick = (event) => event.detail < 2 && !running.has(title) && start(title);
  return button(text, onclick, kind, { "aria-busy": running.has(title) && "true", ...more });
}

export function showActions() {
  const note = ([title, { progress, began, control }]) => {
    const [done, total] = live.transfers[progress] ?? [];
    const elapsed = duration(Math.floor((performance.now() - began) / 1000));
    return h(
      ".toast.running",
      { "data-key": title },
      h(
        "p",
        h("b", `${title}…`),
        h("span.soft", total > 0 && `${size(done)} of ${size(total)} · `, elapsed),
      ),
      control && button("Cancel", () => control.abort()),
      h(
        total ? "span.bar" : "span.bar.endless",
        {
          role: "progressbar",
          "aria-label": title,
          "aria-valuenow": total && Math.round((100 * done) / total),
        },
        h("i", { style: { width: total ? `${(100 * done) / total}%` : "" } }),
      ),
    );
  };
  show(document.getElementById("actions"), [...running].map(note));
}

/** Good news goes away by itself. Any other stays until it is closed. */
export function tell(title, lines = [], tone = "succeeded") {
  const note = h(
    `.toast.${tone}`,
    h(
      "p",
      h("b", title),
      lines.map((line) => h("span", withoutFlags(line))),
    ),
    button("Close", () => note.remove()),
  );
  document.getElementById("toasts").append(note);
  if (tone === "succeeded") setTimeout(() => note.remove(), 5000);
}

const among = (states) => (job) =>
  Object.keys(job.counts ?? { [job.state]: 1 }).some((state) => states.includes(state));

// A button's text, the action's title, what a refusal says, and the jobs that it suits.
const VERBS = {
  pause: ["Pause", "Pausing", "not paused", among(["running", "building", ...GROUPS.waiting])],
  resume: ["Resume", "Resuming", "not resumed", among(GROUPS.paused)],
  rerun: ["Run again", "Submitting", "not run again", isFinal],
  stop: ["Stop", "Stopping", "not stopped", (job) => !isFinal(job)],
};
const MOST_REASONS = 8;

const named = (ids) =>
  ids.length > 6
    ? plural(ids.length, "job")
    : `${ids.length > 1 ? "jobs" : "job"} ${ids.join(", ")}`;

/** A button for each verb, which acts on those of the jobs that it suits. */
export function controls(jobs, onDone = () => {}) {
  if (!may("user")) return [];
  return Object.entries(VERBS).map(([verb, [text, doing, , suits]]) => {
    const suited = jobs.filter(suits).sort((a, b) => compare(a.id, b.id));
    const title = `${doing} ${named(suited.map((job) => job.id))}`;
    const start = () => control(verb, title, suited).then(onDone);
    const kind = verb === "stop" ? "danger" : "plain";
    return actionButton(text, title, start, kind, { disabled: !suited.length });
  });
}

/** Gives the ids of the jobs that it worked for. */
async function control(verb, title, jobs) {
  const ids = jobs.map((job) => job.id);
  if (verb === "stop" && !confirm(`Stop ${named(ids)}?`)) return [];
  if (verb === "stop") ids.reverse(); // or a job's end would set off those that wait for it
  const attempts = Object.fromEntries(jobs.map((job) => [job.id, job.attempt]));
  const body = { verb, ids, attempts };
  const effects = (await act(title, (it) => json("/ui/control", { body, ...it }))) ?? [];
  const done = effects.filter((it) => !it.error);
  const refused = effects.filter((it) => it.error && it.error !== "in-doubt");
  for (const { id } of effects.filter((it) => it.error === "in-doubt")) {
    tell(`Job ${id} may have been run again`, [IN_DOUBT], "paused");
  }
  for (const line of byText(done)) tell(line);
  if (refused.length) {
    const whom =
      refused.length > 1
        ? `${refused.length} of ${ids.length} jobs were`
        : `Job ${refused[0].id} was`;
    const lines = byText(refused);
    const rest = lines.length > MOST_REASONS ? ["The others are still ticked."] : [];
    tell(`${whom} ${VERBS[verb][2]}`, [...lines.slice(0, MOST_REASONS), ...rest], "failed");
  }
  return done.map((effect) => effect.id);
}

const byText = (effects) =>
  [...Map.groupBy(effects, (effect) => effect.text)].map(
    ([text, alike]) => `${named(alike.map((effect) => effect.id))}: ${text}`,
  );
