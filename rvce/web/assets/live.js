// The page's copy of the far end's state, kept up by one stream from `rvce ui`.

import { pause, route, stream } from "./api.js";

export const live = {
  jobs: new Map(),
  hosts: [],
  queues: [],
  focus: [], // the jobs whose steps and tasks are here
  declared: {}, // their `ports`
  forwards: [],
  transfers: {}, // bytes done and in all, by the key of a request
  link: { state: "connecting", reason: "", age: null },
  onChange() {},
};

let clock = { far: Date.now() / 1000, at: performance.now() };
let following = new AbortController();

const sinceNews = () => (performance.now() - clock.at) / 1000;

/** How old the state is, in seconds; null if none has ever arrived. */
export const age = () => (live.link.age == null ? null : live.link.age + sinceNews());

/** The far end's time. While the link is down it stands still, as all else does. */
export const now = () => clock.far + (live.link.state === "up" ? sinceNews() : -live.link.age);

export const isFinal = (job) => ["success", "failed", "cancelled", "timeout"].includes(job.state);

export const wholeJobs = () => [...live.jobs.values()].filter((job) => !/\d[_.]\d+$/.test(job.id));

export const tasksOf = (id) => [...live.jobs.values()].filter((it) => it.id.startsWith(`${id}_`));

export const taskCount = ({ counts }) => Object.values(counts).reduce((sum, it) => sum + it, 0);

export function stopFollowing() {
  following.abort();
}

/** These jobs are wanted with their steps and tasks. */
export async function follow(ids) {
  stopFollowing();
  const { signal } = (following = new AbortController());
  const path = route(
    "/ui/changes",
    ids.map((id) => ["job", id]),
  );
  while (!signal.aborted) {
    let heard = false;
    await stream(path, signal, (news) => {
      if (!heard) live.jobs.clear();
      heard = true;
      news.forEach(take);
      live.onChange();
    }).catch(() => {});
    // A revoked token ends the stream too. Only the next try tells which it was.
    if (signal.aborted || heard) continue;
    const reason = "Start it again, and open the address that it prints";
    Object.assign(live, { link: { state: "stopped", reason, age: live.link.age }, forwards: [] });
    live.onChange();
    await pause(2);
  }
}

function take({ jobs, gone, clock: far, ...others }) {
  for (const id of gone) live.jobs.delete(id);
  for (const job of jobs) live.jobs.set(job.id, job);
  clock = { far, at: performance.now() };
  Object.assign(live, others);
}
