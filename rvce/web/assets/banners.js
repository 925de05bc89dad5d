// What needs attention: the link, lost hosts, and jobs that have failed in the last day.

import { act, actionButton } from "./actions.js";
import { json, may, session } from "./api.js";
import { h } from "./dom.js";
import { count, duration, plural, seconds } from "./format.js";
import { age, live, now, wholeJobs } from "./live.js";
import { button, jobLink } from "./widgets.js";

const RECENT = 86400;
const NAMED = 3;

export function linkPill() {
  const { state } = live.link;
  const tone = { up: "succeeded", connecting: "paused" }[state] ?? "failed";
  const words = { up: "link up", connecting: "connecting" }[state] ?? "link down";
  return h(`span.badge.${tone}`, { id: "link" }, words);
}

export const banners = (onChange) => [linkBanner(), hostsBanner(), failuresBanner(onChange)];

const banner = (tone, title, text, action) =>
  h(`.banner.${tone}`, h("p", h("b", title), " ", text), action);

function linkBanner() {
  const { state, reason } = live.link;
  if (state === "up" || (state === "connecting" && age() == null && !reason)) return null;
  const titles = {
    connecting: `Connecting to ${session.host}.`,
    down: `The link to ${session.host} is down.`,
    stopped: "rvce ui has stopped.",
  };
  const known = age() != null && `This is the last known state, from ${duration(age())} ago. `;
  const retry = (title) => act(title, () => json("/ui/reconnect", { body: {} }));
  const action = state === "down" && may("user") && actionButton("Try now", "Reconnecting", retry);
  return banner("paused", titles[state], [known, h("span.soft", reason)], action);
}

function hostsBanner() {
  const down = live.hosts.filter((host) => host.state === "down").map((host) => host.name);
  const silent = wholeJobs().filter((job) => job.state === "unknown" || job.counts?.unknown);
  if (!down.length && !silent.length) return null;
  const title = down.length ? `${plural(down.length, "host")} down:` : "Out of touch:";
  return banner("failed", title, some([...down, ...silent.map(trouble)]));
}

function failuresBanner(onChange) {
  const mark = (job) => `${job.id} ${job.attempt} ${job.submitted} ${job.state}`;
  const dismissed = new Set(JSON.parse(localStorage.getItem("dismissed") ?? "[]"));
  const failed = wholeJobs().filter(hasFailed);
  const fresh = failed.filter((job) => !dismissed.has(mark(job)));
  if (!fresh.length) return null;
  fresh.sort((a, b) => (seconds(b.ended) ?? now()) - (seconds(a.ended) ?? now()));
  const dismiss = () => {
    localStorage.setItem("dismissed", JSON.stringify(failed.map(mark)));
    onChange();
  };
  const title = `${plural(fresh.length, "job")} went wrong:`;
  return banner("failed", title, some(fresh.map(trouble)), button("Dismiss", dismiss));
}

function hasFailed(job) {
  const states = job.counts ?? { [job.state]: 1 };
  return (states.failed || states.timeout) && now() - (seconds(job.ended) ?? now()) < RECENT;
}

function trouble(job) {
  const tasks = job.counts && (job.counts.failed ?? 0) + (job.counts.timeout ?? 0);
  const what = tasks ? `${plural(tasks, "task")} failed` : (job.reason ?? job.state);
  return [jobLink(job.id, `${job.id} ${job.name}`), ` (${what})`];
}

function some(items) {
  const named = items.slice(0, NAMED).map((item, place) => h("span", place > 0 && ", ", item));
  return [...named, items.length > NAMED && ` and ${count(items.length - NAMED)} more`];
}
