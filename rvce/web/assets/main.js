// Signing in, choosing the view from the address, and drawing it when anything changes.

import { showActions } from "./actions.js";
import { place as address } from "./address.js";
import { session, signIn } from "./api.js";
import { banners, linkPill } from "./banners.js";
import { MOST_COMPARED, compareView } from "./compare.js";
import { h, show } from "./dom.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { follow, live, stopFollowing } from "./live.js";
import { machinesView } from "./machines.js";
import { reportsView } from "./reports.js";

// A view is `(root, job ids, signal) => {title, render}`. The signal fires when it is left.
const TABS = {
  jobs: ["Jobs", jobsView],
  machines: ["Hosts and queues", machinesView],
  reports: ["Reports", reportsView],
};
const [top, alerts, root] = ["top", "banners", "view"].map((id) => document.getElementById(id));
const brand = () =>
  h("a.brand", { href: "#/jobs" }, h("img", { src: "/ui/assets/icon.svg", alt: "" }), "rvce");

const marks = new Map(); // of the jobs that the view is of
let view = null;
let leaving = new AbortController();
let due = false;

function place() {
  const { tab, ids } = address();
  if (tab === "compare" && ids.length)
    return { tab: "jobs", open: compareView, ids: ids.slice(0, MOST_COMPARED) };
  if (tab === "jobs" && ids.length) return { tab, open: jobView, ids: ids.slice(0, 1) };
  const known = Object.hasOwn(TABS, tab) ? tab : "jobs";
  return { tab: known, open: TABS[known][1], ids: [] };
}

function leave() {
  leaving.abort();
  leaving = new AbortController();
  view = null;
  marks.clear();
  root.replaceChildren();
}

function enter() {
  const { open, ids } = place();
  leave();
  view = open(root, ids, leaving.signal);
  document.title = `${view.title} · ${session.project} · rvce`;
  scrollTo(0, 0);
  follow(ids);
  render();
}

/** After a purge of the far end, a number in the address may come to mean another job. */
function isOfOtherJobs() {
  return place().ids.some((id) => {
    const mark = live.jobs.get(id)?.mark;
    if (mark && !marks.has(id)) marks.set(id, mark);
    return mark && mark !== marks.get(id);
  });
}

function render() {
  due = false;
  showActions();
  if (!view) return;
  if (isOfOtherJobs()) return enter();
  const tabs = Object.entries(TABS).map(([tab, [title]]) =>
    h("a", { href: `#/${tab}`, "aria-current": tab === place().tab && "page" }, title),
  );
  const where = h("span.where", h("b", session.project), " on ", h("b", session.host));
  const who = h("span.label", { title: `signed in as ${session.name}` }, session.role);
  show(top, brand(), h("nav", tabs), h(".tools", where, linkPill(), who));
  show(alerts, banners(render));
  document.body.classList.toggle("stale", live.link.state !== "up");
  view.render();
}

function renderSoon() {
  if (!due) requestAnimationFrame(render);
  due = true;
}

function askForToken(problem = "") {
  leave();
  stopFollowing();
  const field = h("input", {
    type: "password",
    "aria-label": "Token",
    placeholder: "rvce_…",
    required: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(field.value.trim(), sessionStorage).then(enter, (error) => askForToken(refusal(error)));
  };
  const help = ["Open the address that ", h("code", "rvce ui"), " printed, or give a token from "];
  show(top, brand());
  show(alerts);
  root.append(
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      h("p.soft", help, h("code", "rvce token create"), "."),
      field,
      h("button.primary", "Sign in"),
      problem && h("p.problem", { role: "alert" }, problem),
    ),
  );
  field.focus();
}

/** The address's token ends with the server, so all tabs may share it. A typed one is this tab's. */
async function start() {
  const given = location.hash.match(/^#token=([\w-]+)/)?.[1];
  if (given) history.replaceState(null, "", "#/jobs");
  // A token that was typed here is not silently replaced by another, which may be of another role.
  const known = sessionStorage.getItem("token") ?? localStorage.getItem("token");
  if (given) sessionStorage.removeItem("token");
  let problem = "";
  for (const [token, storage] of [[given, localStorage], [known]].filter(([it]) => it)) {
    try {
      await signIn(token, storage);
      return enter();
    } catch (error) {
      problem = refusal(error);
    }
  }
  askForToken(problem);
}

function refusal({ status, message }) {
  if (status !== 401) return message;
  if (message.endsWith("revoked")) return `${message.replace("the", "The")}.`;
  return "That token is not valid here. The one in an address ends when its rvce ui does.";
}

live.onChange = renderSoon;
session.onSignedOut = (error) => view && askForToken(refusal(error));
addEventListener("hashchange", () =>
  view && !location.hash.startsWith("#token") ? enter() : start(),
);
document.addEventListener("visibilitychange", () => {
  if (view) document.hidden ? stopFollowing() : follow(place().ids);
});
setInterval(renderSoon, 1000);
start();
