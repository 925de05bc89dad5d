// Signing in, choosing the view from the address, and drawing it when anything changes.

import { session, signIn } from "./api.js";
import { banners, linkPill } from "./banners.js";
import { h, show } from "./dom.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { follow, live, stopFollowing } from "./live.js";
import { machinesView } from "./machines.js";
import { reportsView } from "./reports.js";

// A view is `(root, job id, signal) => {title, render}`. The signal fires when it is left.
const TABS = {
  jobs: ["Jobs", jobsView],
  machines: ["Hosts and queues", machinesView],
  reports: ["Reports", reportsView],
};
const [top, alerts, root] = ["top", "banners", "view"].map((id) => document.getElementById(id));
const brand = () =>
  h("a.brand", { href: "#/jobs" }, h("img", { src: "/ui/assets/icon.svg", alt: "" }), "rvce");

let view = null;
let leaving = new AbortController();
let due = false;

function place() {
  const [, tab, job] = location.hash.match(/^#\/(\w+)(?:\/((?:[\w.@-]+\/)?\d+(?:_\d+)?)$)?/) ?? [];
  return Object.hasOwn(TABS, tab) ? { tab, job } : { tab: "jobs" };
}

function leave() {
  leaving.abort();
  leaving = new AbortController();
  view = null;
  root.replaceChildren();
}

function enter() {
  const { tab, job } = place();
  leave();
  view = (job ? jobView : TABS[tab][1])(root, job, leaving.signal);
  document.title = `${view.title} · ${session.project} · rvce`;
  scrollTo(0, 0);
  follow(job);
  render();
}

function render() {
  due = false;
  if (!view) return;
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
    signIn(field.value.trim(), sessionStorage).then(enter, (error) =>
      askForToken(error.status === 401 ? "That token is not valid here." : error.message),
    );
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
      problem && h("p.problem", problem),
    ),
  );
  field.focus();
}

/** The address's token ends with the server, so all tabs may share it. A typed one is this tab's. */
async function start() {
  const given = location.hash.match(/^#token=([\w-]+)/)?.[1];
  if (given) history.replaceState(null, "", "#/jobs");
  const known = [sessionStorage, localStorage].map((storage) => [storage.getItem("token")]);
  for (const [token, storage] of [[given, localStorage], ...known]) {
    if (
      token &&
      (await signIn(token, storage).then(
        () => true,
        () => false,
      ))
    )
      return enter();
  }
  askForToken();
}

live.onChange = renderSoon;
session.onSignedOut = () => view && askForToken("That token has ended.");
addEventListener("hashchange", () =>
  view && !location.hash.startsWith("#token") ? enter() : start(),
);
document.addEventListener("visibilitychange", () => {
  if (view) document.hidden ? stopFollowing() : follow(place().job);
});
setInterval(renderSoon, 1000);
start();
