// The list of jobs. Filters and the selection last for as long as the page does.

import { act, actionButton, controls } from "./actions.js";
import { json, route } from "./api.js";
import { MOST_COMPARED } from "./compare.js";
import { h, show } from "./dom.js";
import { compare, count, moment, plural, seconds } from "./format.js";
import { isFinal, live, wholeJobs } from "./live.js";
import { portLinks } from "./ports.js";
import { GROUPS, badge, button, empty, groupOf, jobLink } from "./widgets.js";
import { pairs, progress, runTime, table } from "./widgets.js";

const PAGE = 200; // also how many finished jobs, and how many failed ones, the live list is sure to have
const MOST_LIVE = 1000;
const MENUS = { project: "projects", queue: "queues", user: "users" };
const filter = { group: "", text: "", project: "", queue: "", user: "" };
const selected = new Map(); // by id, the mark of the job that was ticked
const isSelected = (job) => selected.get(job.id) === (job.mark ?? "");

export function jobsView(root) {
  const older = new Map();
  const reached = new Map(); // by group, the id before which jobs are unknown, or null for none
  let most = PAGE;
  const tiles = h(".tiles");
  const [tools, list] = [h(".tools"), h(".jobs")];
  const search = h("input.search", {
    type: "search",
    value: filter.text,
    placeholder: "Filter by name, id, tag or host",
    "aria-label": "Filter jobs",
    oninput: () => choose({ text: search.value }),
  });
  root.append(tiles, h("section.card", h("header", search, tools), list));

  function choose(change) {
    Object.assign(filter, change);
    render();
  }

  function select(jobs, on) {
    for (const { id, mark } of jobs) on ? selected.set(id, mark ?? "") : selected.delete(id);
    render();
  }

  /** Where the group's unknown jobs begin: null if there are none, or "" for anywhere. */
  function frontier(group) {
    if (reached.has(group)) return reached.get(group);
    if (reached.get("") === null) return null;
    const own = wholeJobs().filter((job) => !job.id.includes("/"));
    const isFull = own.length >= MOST_LIVE;
    if (isFull && !["running", "failed"].includes(group)) return "";
    if (["running", "paused", "waiting"].includes(group)) return null;
    const ended = own.filter(
      (job) => isFinal(job) && (group !== "failed" || groupOf(job.state) === group),
    );
    return ended.map((job) => Number(job.id)).sort((a, b) => b - a)[PAGE - 1] ?? null;
  }

  async function lookFurther(title, jobs) {
    const [group, before] = [filter.group, frontier(filter.group)];
    most += PAGE;
    if (jobs.length <= most && before !== null) {
      const query = { state: GROUPS[group] ?? "", limit: PAGE, ...(before && { before }) };
      const found = await act(title, (it) => json(route("/jobs", query), it));
      const own = found?.filter((job) => !job.id.includes("/"));
      for (const job of own ?? []) older.set(job.id, job);
      if (own) reached.set(group, own.length < PAGE ? null : own.at(-1).id);
    }
    render();
  }

  function render() {
    // A job that leaves the live list would leave a gap above the older ones.
    if (older.size) for (const job of wholeJobs().filter(isFinal)) older.set(job.id, job);
    const all = [...wholeJobs(), ...[...older.values()].filter(({ id }) => !live.jobs.has(id))];
    const matching = all.filter(matches);
    const jobs = matching.filter((job) => !filter.group || groupOf(job.state) === filter.group);
    jobs.sort((a, b) => seconds(b.submitted) - seconds(a.submitted) || compare(b.id, a.id));
    const chosen = jobs.filter(isSelected);
    const hasOlder = (group) => frontier(group) !== null;
    const groups = ["", ...Object.keys(GROUPS)];
    show(
      tiles,
      groups.map((group) => tile(group, matching, hasOlder(group), choose)),
    );
    show(
      tools,
      chosen.length
        ? [
            h("span.soft", `${count(chosen.length)} selected`),
            compareButton(chosen),
            controls(chosen, (done) => select(done.map((id) => ({ id })))),
          ]
        : Object.keys(MENUS).map((key) => menu(key, all, choose)),
    );
    // An old failure is listed, however many jobs have ended since.
    const shown = jobs.filter((job, place) => place < most || groupOf(job.state) === "failed");
    const further = (title) => lookFurther(title, jobs);
    show(
      list,
      jobs.length ? jobTable(shown, jobs, select) : nothing(all),
      (jobs.length > shown.length || hasOlder(filter.group)) &&
        h("footer", actionButton("Show older", "Looking for older jobs", further)),
    );
  }

  return { title: "Jobs", render };
}

function compareButton(jobs) {
  const ids = jobs.map((job) => job.id).sort(compare);
  const disabled = ids.length < 2 || ids.length > MOST_COMPARED;
  const title = disabled && `Tick from 2 to ${MOST_COMPARED} jobs`;
  return button("Compare", () => (location.hash = `#/compare/${ids}`), "plain", {
    disabled,
    title,
  });
}

function matches(job) {
  const text = [job.id, job.name, job.host, job.stage, job.state, ...job.tags].join(" ");
  const words = filter.text.toLowerCase().split(/\s+/);
  return (
    words.every((word) => text.toLowerCase().includes(word)) &&
    Object.keys(MENUS).every((key) => !filter[key] || job[key] === filter[key])
  );
}

/** With older jobs yet to be asked for, its number is a lower bound. */
function tile(group, jobs, hasOlder, choose) {
  const number = jobs.filter((job) => !group || groupOf(job.state) === group).length;
  const options = {
    "aria-pressed": String(filter.group === group),
    onclick: () => choose({ group }),
  };
  return h(
    `button.tile.${group || "all"}${number ? "" : ".none"}`,
    options,
    h("span", group || "all jobs"),
    h("b", count(number), hasOlder && "+"),
  );
}

function menu(key, jobs, choose) {
  const values = [...new Set([filter[key], ...jobs.map((job) => job[key])])].filter(Boolean);
  if (values.length < 2 && !filter[key]) return h("span", { hidden: true });
  return h(
    "select",
    {
      "aria-label": key,
      "data-key": key,
      onchange: (event) => choose({ [key]: event.target.value }),
    },
    h("option", { value: "" }, `All ${MENUS[key]}`),
    values.sort().map((value) => h("option", { value, selected: value === filter[key] }, value)),
  );
}

function nothing(all) {
  if (all.length) return empty(`None of the ${plural(all.length, "job")} here match.`);
  if (live.link.age == null) return empty("Nothing has been heard from the far end yet.");
  return empty("No jobs yet. Start one with ", h("code", "rvce run"), ".");
}

function jobTable(shown, jobs, select) {
  const tick = (label, these) =>
    h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: these.every(isSelected),
      onchange: (event) => select(these, event.target.checked),
    });
  const titles = ["Job", "Name", "State", "Stage or reason", "Metrics", "Host", "Submitted"];
  return table(
    [h("th.tick", tick("Select all", jobs)), ...titles, h("th.number", "Time")],
    shown.map((job) =>
      h(
        isSelected(job) ? "tr.selected" : "tr",
        { "data-key": job.id, "data-job": job.id },
        h("td.tick", tick(`Select job ${job.id}`, [job])),
        h("td.id.soft", job.id),
        h("td.name", { title: job.name }, jobLink(job.id, job.name || job.id), labels(job)),
        h("td.state", badge(job.state), job.attempt > 1 && h("span.soft", ` #${job.attempt}`)),
        h("td.wide", { title: job.reason }, doing(job)),
        h("td.metrics", pairs(job.metrics, 3)),
        h("td.minor.soft", job.host),
        h("td.minor.soft", moment(job.submitted)),
        h("td.number", runTime(job)),
      ),
    ),
  );
}

const labels = (job) => [job.project, ...job.tags].map((it) => it && h("span.label", it));

const doing = (job) => [
  portLinks(job.id),
  job.counts && progress(job),
  job.stage && h("span.stage", job.stage),
  job.reason && h("span.soft", job.reason),
];
