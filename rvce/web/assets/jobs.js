// The list of jobs. Filters and the selection last for as long as the page does.

import { json, may } from "./api.js";
import { h, show } from "./dom.js";
import { compare, count, moment, plural, seconds } from "./format.js";
import { isFinal, live, wholeJobs } from "./live.js";
import { GROUPS, badge, button, controls, empty, groupOf, jobLink } from "./widgets.js";
import { pairs, progress, runTime, table, toast } from "./widgets.js";

const PAGE = 200;
const MENUS = { project: "projects", queue: "queues", user: "users" };
const filter = { group: "", text: "", project: "", queue: "", user: "" };
const selected = new Set();

export function jobsView(root) {
  const older = new Map();
  let most = PAGE;
  let before = null;
  let exhausted = false;
  const tiles = h(".tiles");
  const [tools, list] = [h(".tools"), h("div")];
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
    for (const { id } of jobs) on ? selected.add(id) : selected.delete(id);
    render();
  }

  async function lookFurther(jobs) {
    most += PAGE;
    if (jobs.length <= most && !exhausted) {
      // The live list has the newest finished jobs, and may have a few stragglers beyond them.
      const ids = wholeJobs()
        .filter(isFinal)
        .map((job) => Number(job.id));
      before ??= ids.sort((a, b) => b - a)[PAGE - 1] ?? ids.at(-1);
      const query = `state=success,failed,cancelled,timeout&limit=${PAGE}&before=${before}`;
      const found = await json(`/jobs?${query}`).catch((error) => toast(error.message, true));
      for (const job of found ?? []) older.set(job.id, job);
      before = found?.at(-1)?.id ?? before;
      exhausted = found?.length < PAGE;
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
    const chosen = jobs.filter((job) => selected.has(job.id));
    const hasOlder = !exhausted && all.filter(isFinal).length >= PAGE;
    show(
      tiles,
      ["", ...Object.keys(GROUPS)].map((group) => tile(group, matching, choose)),
    );
    show(
      tools,
      chosen.length
        ? [
            h("span.soft", `${count(chosen.length)} selected`),
            controls(chosen, () => select(chosen)),
          ]
        : Object.keys(MENUS).map((key) => menu(key, all, choose)),
    );
    show(
      list,
      jobs.length ? jobTable(jobs.slice(0, most), jobs, select) : nothing(all),
      (jobs.length > most || hasOlder) &&
        h(
          "footer",
          button("Show older", () => lookFurther(jobs)),
        ),
    );
  }

  return { title: "Jobs", render };
}

function matches(job) {
  const text = [job.id, job.name, job.host, job.stage, job.state, ...job.tags].join(" ");
  const words = filter.text.toLowerCase().split(/\s+/);
  return (
    words.every((word) => text.toLowerCase().includes(word)) &&
    Object.keys(MENUS).every((key) => !filter[key] || job[key] === filter[key])
  );
}

function tile(group, jobs, choose) {
  const number = jobs.filter((job) => !group || groupOf(job.state) === group).length;
  const options = {
    "aria-pressed": String(filter.group === group),
    onclick: () => choose({ group }),
  };
  return h(
    `button.tile.${group || "all"}${number ? "" : ".none"}`,
    options,
    h("span", group || "all jobs"),
    h("b", count(number)),
  );
}

function menu(key, jobs, choose) {
  const values = [...new Set([filter[key], ...jobs.map((job) => job[key])])].filter(Boolean);
  if (values.length < 2 && !filter[key]) return h("span", { hidden: true });
  return h(
    "select",
    { "aria-label": key, onchange: (event) => choose({ [key]: event.target.value }) },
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
    may("user") &&
    h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: these.every((job) => selected.has(job.id)),
      onchange: (event) => select(these, event.target.checked),
    });
  const titles = ["Job", "Name", "State", "Stage or reason", "Metrics", "Host", "Submitted"];
  return table(
    [h("th.tick", tick("Select all", jobs)), ...titles, h("th.number", "Time")],
    shown.map((job) =>
      h(
        selected.has(job.id) ? "tr.selected" : "tr",
        { "data-job": job.id },
        h("td.tick", tick(`Select job ${job.id}`, [job])),
        h("td.soft", job.id),
        h("td.name", { title: job.name }, jobLink(job.id, job.name || job.id), labels(job)),
        h("td", badge(job.state), job.attempt > 1 && h("span.soft", ` #${job.attempt}`)),
        h("td.wide", { title: job.reason }, doing(job)),
        h("td.metrics", pairs(job.metrics, 3)),
        h("td.soft", job.host),
        h("td.soft", moment(job.submitted)),
        h("td.number", runTime(job)),
      ),
    ),
  );
}

const labels = (job) => [job.project, ...job.tags].map((it) => it && h("span.label", it));

const doing = (job) => [
  job.counts && progress(job),
  job.stage && h("span.stage", job.stage),
  job.reason && h("span.soft", job.reason),
];
