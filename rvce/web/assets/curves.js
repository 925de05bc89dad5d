// Metrics over time: a chart for each, with a line for each job. A job is asked for its new points
// when its row has changed, and one job at a time, so that the link and the browser have room.

import { isOutage, json, pause, route } from "./api.js";
import { lineChart } from "./chart.js";
import { h, show } from "./dom.js";
import { isFinal, live, now } from "./live.js";
import { card, empty } from "./widgets.js";
import { pending } from "./lazy.js";

export const MOST_LINES = 8;
const REPEATS_EVERY = 30; // a value that repeats changes no row

const versionOf = (job) =>
  JSON.stringify([
    ...[job.attempt, job.state, job.metrics],
    job.state === "running" && Math.floor(now() / REPEATS_EVERY),
  ]);

export function curvesPanel(leaving) {
  const element = h(".grid.charts");
  const known = new Map(); // by id; the one that has waited longest is first
  const charts = new Map();
  let busy = false;

  async function catchUp(jobs) {
    const waited = [...known.keys()];
    const [job] = jobs
      .filter((it) => known.get(it.id)?.version !== versionOf(it))
      .sort((a, b) => waited.indexOf(a.id) - waited.indexOf(b.id));
    if (!job || busy || live.link.state !== "up" || leaving.aborted) return;
    busy = true;
    const [version, round, wasKnown] = [versionOf(job), job.submitted, known.has(job.id)];
    const curves = await json(route("/ui/curves", { job: job.id }), { signal: leaving }).catch(
      (it) => it,
    );
    if (!isOutage(curves)) {
      known.delete(job.id);
      known.set(job.id, { version, round, curves });
      live.onChange();
    }
    if (isOutage(curves) || (wasKnown && !isFinal(job))) await pause(1 / jobs.length);
    busy = false;
    live.onChange();
  }

  /** A job's place in the list gives it its colour. The list may have holes. */
  function update(slots) {
    const jobs = slots.filter((job) => job && Object.keys(job.metrics).length);
    catchUp(jobs);
    const replyOf = (job) => known.get(job.id)?.round === job.submitted && known.get(job.id).curves;
    const lines = jobs.flatMap((job) =>
      (Array.isArray(replyOf(job)) ? replyOf(job) : [])
        .filter((curve) => curve.points.some(([, , number]) => number != null))
        .map((curve) => ({ ...curve, colour: slots.indexOf(job) })),
    );
    const drawn = [...Map.groupBy(lines, (line) => line.metric)].map(([metric, alike]) => {
      if (!charts.has(metric)) charts.set(metric, lineChart(metric));
      return charts.get(metric)(alike, jobs.length > 1);
    });
    const failed = jobs.filter((job) => replyOf(job) instanceof Error);
    const problems = failed.map((job) => empty(`Job ${job.id}: ${replyOf(job).message}`));
    const isAwaited = !drawn.length && !jobs.every(replyOf);
    show(
      element,
      drawn,
      (isAwaited || failed.length > 0) && card("Metrics", [], isAwaited && pending(), problems),
    );
  }

  return { update, element };
}
