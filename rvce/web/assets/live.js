// The page's copy of the far end's state, kept up by one stream from `rvce ui`.

import { pause, stream } from "./api.js";

export const live = {
  jobs: new Map(),
  hosts: [],
  queues: [],
  focus: [], // the jobs whose steps and tasks are here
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

export function stopFollowing() {
  following.abort();
}

/** `job` is wanted with its steps and tasks. */
export async function follow(job) {
  stopFollowing();
  const { signal } = (following = new AbortController());
  const query = job ? `?job=${encodeURIComponent(job)}` : "";
  while (!signal.aborted) {
    await stream(`/ui/changes${query}`, signal, reader()).catch(() => {});
    if (signal.aborted) return;
    const { age } = live.link;
    live.link = {
      state: "stopped",
      reason: "Start it again, and open the address that it prints",
      age,
    };
    live.onChange();
    await pause(2);
  }
}

function reader() {
  let rest = "";
  let first = true;
  return (text) => {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (first) live.jobs.clear();
      first = false;
      take(JSON.parse(line));
    }
    live.onChange();
  };
}

function take({ jobs, gone, clock: far, ...others }) {
  for (const id of gone) live.jobs.delete(id);
  for (const job of jobs) live.jobs.set(job.id, job);
  clock = { far, at: performance.now() };
  Object.assign(live, others);
}
