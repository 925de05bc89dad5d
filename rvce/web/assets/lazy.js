// What is not in the stream of changes is asked for, but only when it may have changed.

import { isOutage, json } from "./api.js";
import { live } from "./live.js";
import { empty, waiting } from "./widgets.js";

/**
 * A function of a path and a version, which gives the reply, an Error, or null while none has come.
 * It asks again when either changes. Meanwhile it gives the last reply only if `keeps` is set.
 */
export function lazily(leaving, { keeps = false, needsLink = true } = {}) {
  let known = { path: null, version: null, reply: null };
  let asking = null;
  leaving.addEventListener("abort", () => asking?.control.abort());

  async function ask(path, version) {
    const { signal } = (asking = { path, control: new AbortController() }).control;
    const reply = await json(path, { signal }).catch((error) => error);
    if (signal.aborted) return;
    asking = null;
    if (isOutage(reply)) return;
    known = { path, version, reply };
    live.onChange();
  }

  return (path, version = "") => {
    const isCurrent = known.path === path && known.version === version;
    const canAsk = needsLink ? live.link.state === "up" : live.link.state !== "stopped";
    if (!isCurrent && canAsk && asking?.path !== path && !leaving.aborted) {
      asking?.control.abort();
      ask(path, version);
    }
    return isCurrent || (keeps && known.path === path) ? known.reply : null;
  };
}

export const hasCome = (reply) => reply != null && !(reply instanceof Error);

/** What stands in place of a reply that has not come. */
export function pending(reply) {
  if (reply instanceof Error) return empty(reply.message);
  return waiting(live.link.state === "up" ? "Looking…" : "Waiting for the link…");
}
