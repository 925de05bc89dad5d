// A job's results: the list of those that are still its own, and the ways to bring them here.

import { act, actionButton, tell } from "./actions.js";
import { may, request } from "./api.js";
import { h } from "./dom.js";
import { fetchInto } from "./files.js";
import { compare, count, plural, seconds, size } from "./format.js";
import { hasCome, lazily, pending } from "./lazy.js";
import { now, wholeJobs } from "./live.js";
import { button, card, empty } from "./widgets.js";

export function resultsPanel(id, leaving, files) {
  const results = lazily(leaving, { keeps: true });
  let looks = 0;

  async function fetchAll(title) {
    await fetchInto(title, id);
    looks += 1;
    files.lookAgain();
  }

  function row({ path, bytes, source }) {
    const canOpen = may("user") && !source.startsWith("/");
    const isRenamed = !path.endsWith(source.replace(/^\d+_\d+\//, "/")) && path !== source;
    const name = canOpen ? button(source, () => files.open(source, bytes), "link") : source;
    return h(
      "tr",
      { "data-key": path },
      h("td.wide", { title: source }, name, isRenamed && h("span.soft", `→ ${path}`)),
      h("td.number.soft", size(bytes)),
    );
  }

  return (job) => {
    if (!job.ended) return card("Results", [], empty("They are listed when the job ends."));
    const reply = results(
      `/jobs/${id}/results?ended=${encodeURIComponent(job.ended)}`,
      `${looks} ${lastEnding(job)}`,
    );
    if (!hasCome(reply)) return card("Results", [], pending(reply));
    const listed = reply.files.toSorted((a, b) => compare(a.path, b.path));
    const none = reply.lost
      ? "What it made is no longer there."
      : reply.notes.length
        ? "There is nothing to list."
        : "It left nothing to fetch.";
    return card(
      "Results",
      listed.length > 0 && [
        h("span.soft", `${plural(reply.count, "file")}, ${size(reply.bytes)}`),
        may("user") &&
          actionButton("Fetch all", `Fetching the results of job ${id}`, fetchAll, "plain.small"),
      ],
      listed.length ? h(".short", h("table", h("tbody", listed.map(row)))) : empty(none),
      reply.count > listed.length && h("p.note", `and ${count(reply.count - listed.length)} more`),
      reply.notes.map((note) => h(reply.lost ? "p.note.paused" : "p.note", note)),
    );
  };
}

/**
 * Another job may write over this one's results, so they are listed again after one has ended:
 * at most once a minute, since a busy queue ends jobs all the time.
 */
function lastEnding(job) {
  const minute = Math.floor(now() / 60) * 60;
  const ends = wholeJobs().map((it) => seconds(it.ended) ?? 0);
  return Math.max(seconds(job.ended), ...ends.filter((it) => it <= minute));
}

export const downloadButton = (id) =>
  actionButton("Download", `Downloading job ${id}`, (title) =>
    act(title, (options) => download(id, options), { cancels: true }),
  );

async function download(id, options) {
  const reply = await request(`/jobs/${id}/archive`, options);
  const href = URL.createObjectURL(await reply.blob());
  h("a", { href, download: `job-${id}.tar.gz` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  const notes = JSON.parse(reply.headers.get("X-Notes") ?? "[]");
  if (notes.length) tell(`About the files in job-${id}.tar.gz`, notes, "paused");
}
