// Links to forwarded ports. There is a link only while some command of the folder forwards it.

import { act, actionButton } from "./actions.js";
import { json, may } from "./api.js";
import { h } from "./dom.js";
import { live } from "./live.js";

/** `id` is a job's, or null for the login host. */
const forwardsOf = (id) => live.forwards.filter((it) => it.job === id);

const link = ({ local, far }, text) =>
  h(
    "a.port",
    {
      href: `http://127.0.0.1:${local}/`,
      target: "_blank",
      rel: "noopener noreferrer",
      title: `Port ${far}, forwarded to 127.0.0.1:${local} where rvce ui runs`,
      "data-key": `${far} ${local}`,
    },
    text,
  );

export const portLinks = (id) => forwardsOf(id).map((it) => link(it, `:${it.far}`));

/** A running job's links, and the means to forward more. */
export function portTools(job) {
  const open = forwardsOf(job.id);
  const ask = (title, port, stop = false) =>
    act(title, (it) => json("/ui/forward", { body: { job: job.id, port, stop }, ...it }));
  const links = open.map((it) => [
    link(it, it.local === it.far ? `127.0.0.1:${it.local}` : `${it.far} → 127.0.0.1:${it.local}`),
    it.own &&
      may("user") &&
      actionButton(
        "Close",
        `Closing port ${it.far}`,
        (title) => ask(title, it.far, true),
        "plain.small",
        {
          "aria-label": `Close port ${it.far}`,
          "data-key": `close ${it.far}`,
        },
      ),
  ]);
  if (job.state !== "running" || job.counts || job.id.includes("/") || !may("user")) return links;
  const isClosed = (port) => !open.some((it) => it.far === port);
  const declared = (live.declared[job.id] ?? []).map(([, far]) => far).filter(isClosed);
  const onsubmit = (event) => {
    event.preventDefault();
    const port = event.target.elements.port.valueAsNumber;
    event.target.reset();
    if (isClosed(port)) ask(`Forwarding port ${port}`, port);
  };
  const field = { type: "number", name: "port", min: 1, max: 65535, required: true };
  return [
    ...links,
    ...declared.map((far) =>
      actionButton(
        `Forward ${far}`,
        `Forwarding port ${far}`,
        (title) => ask(title, far),
        "plain.small",
      ),
    ),
    h(
      "form",
      { onsubmit },
      h("input", { ...field, placeholder: "port", "aria-label": "A port to forward" }),
      h("button.plain.small", "Forward"),
    ),
  ];
}
