// Hosts and queues.

import { act, actionButton } from "./actions.js";
import { json, may, session } from "./api.js";
import { h, show } from "./dom.js";
import { count, duration, size } from "./format.js";
import { live } from "./live.js";
import { portLinks } from "./ports.js";
import { badge, card, empty, table } from "./widgets.js";

const TONES = { idle: "succeeded", busy: "running", full: "paused", down: "failed" };

export function machinesView(root) {
  const stack = root.appendChild(h(".stack"));
  const render = () => show(stack, queuesCard(), portsCard(), h(".grid", live.hosts.map(hostCard)));
  return { title: "Hosts and queues", render };
}

function portsCard() {
  const links = portLinks(null);
  return links.length > 0 && card("Forwarded ports of the login host", links);
}

function hostCard(host) {
  const licences = Object.entries(host.licenses).map(([name, has]) =>
    meter(`${name} licences`, host.licenses_used[name], has),
  );
  return h(
    "section.card.host",
    { "data-key": host.name },
    h(
      "header",
      h("h2", host.name),
      h(
        "span",
        host.labels.map((label) => h("span.label", label)),
      ),
      h(
        ".tools",
        host.load != null && h("span.soft", `load ${host.load}`),
        badge(host.state, TONES[host.state] ?? "waiting"),
      ),
    ),
    host.reason && h("p.reason", host.reason),
    h(
      ".meters",
      meter("CPUs", host.cpus_used, host.cpus),
      meter("Memory", host.memory_used, host.memory, size),
      meter("GPUs", host.gpus_used, host.gpus),
      licences,
    ),
  );
}

function meter(title, used, has, words = count) {
  if (!has) return null;
  const width = `${Math.min(100, (100 * used) / has)}%`;
  return h(
    ".meter",
    h("span", title),
    h("span.soft", used == null ? words(has) : `${words(used)} of ${words(has)}`),
    h("span.bar", h("i.running", { style: { width } })),
  );
}

// A cluster's queues are its administrators'.
const maySwitch = () => may("admin") && (session.backend ?? "builtin") === "builtin";

function queuesCard() {
  if (!live.queues.length) return card("Queues", [], empty("None is known yet."));
  const figures = ["Running", "Waiting", "Priority"].map((title) => h("th.number", title));
  const rows = live.queues.map((queue) =>
    h(
      "tr",
      { "data-key": queue.name },
      h("td.name", queue.name, queue.default && h("span.label", "default")),
      h("td", queueBadges(queue)),
      [queue.running, queue.waiting, queue.priority].map((number) => h("td.number", count(number))),
      h("td.wide.soft", limits(queue)),
      h("td.number", maySwitch() && h(".tools", switches(queue))),
    ),
  );
  return card("Queues", [], table(["Queue", "State", ...figures, "Limits", ""], rows));
}

const queueBadges = ({ started, enabled }) => [
  started && enabled && badge("open", "succeeded"),
  !started && badge("stopped", "paused"),
  " ",
  !enabled && badge("disabled", "failed"),
];

function limits(queue) {
  return [
    queue.max_time && `${duration(queue.max_time)} a job`,
    queue.max_running && `${queue.max_running} running`,
    queue.max_running_per_project && `${queue.max_running_per_project} a project`,
    queue.max_running_per_user && `${queue.max_running_per_user} a user`,
  ]
    .filter(Boolean)
    .join(", ");
}

function switches(queue) {
  const verbs = [
    [queue.started ? "Stop" : "Start", "Whether it starts jobs"],
    [queue.enabled ? "Disable" : "Enable", "Whether it accepts jobs"],
  ];
  return verbs.map(([verb, title]) => {
    const path = `/queues/${encodeURIComponent(queue.name)}/${verb.toLowerCase()}`;
    const start = (doing) => act(doing, () => json(path, { body: {} }));
    return actionButton(verb, `Changing queue ${queue.name}`, start, "plain", {
      title,
      "data-key": title,
    });
  });
}
