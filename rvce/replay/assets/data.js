// The trace in memory, and questions about it. Times are ticks after the run began.
// Every question is a binary search or two, so drawing costs the same for any number of events.

const TICKS = 1e7;
const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

// How many of the sorted `values` are at most `limit`, given that at least `low` are.
function countUpTo(values, limit, low = 0) {
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

async function unpackColumns() {
  const text = atob(byId("columns").textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  return ([start, count, planes]) => {
    const column = new Float64Array(count);
    for (let weight = 1; planes; planes >>= 1, weight *= 256) {
      if (!(planes & 1)) continue;
      for (let i = 0; i < count; i++) column[i] += bytes[start + i] * weight;
      start += count;
    }
    return column;
  };
}

// Rows of [until, CPUs, memory, I/O].
class Series {
  constructor(samples, start) {
    this.samples = samples;
    this.times = Float64Array.from(samples, (sample) => sample[0]);
    this.start = start;
    this.end = samples.length ? this.times.at(-1) : start;
  }

  at(time) {
    return time < this.start ? undefined : this.samples[countUpTo(this.times, time)];
  }

  peak(field, from = -Infinity, to = Infinity) {
    let peak = 0;
    const last = Math.min(countUpTo(this.times, to), this.samples.length - 1);
    for (let i = countUpTo(this.times, from); i <= last; i++)
      peak = Math.max(peak, this.samples[i][field]);
    return peak;
  }
}

// A row of the timeline gives, with `spent(time)`, its running totals of communicating and waiting.
class RankRow {
  constructor(lane, column) {
    Object.assign(this, lane);
    for (const name of ["waited", "cause", "call", "size", "messages", "peer", "tag"])
      this[name] = column(lane[name]);
    this.began = column(lane.gap);
    this.ended = column(lane.duration);
    this.insideBefore = new Float64Array(this.began.length);
    this.waitedBefore = new Float64Array(this.began.length);
    for (let i = 0, time = lane.start, inside = 0, waited = 0; i < this.began.length; i++) {
      this.insideBefore[i] = inside;
      this.waitedBefore[i] = waited;
      inside += this.ended[i];
      waited += this.waited[i];
      this.began[i] += time;
      time = this.ended[i] += this.began[i];
    }
    this.series = lane.process && new Series(lane.process.samples, lane.process.start);
  }

  spent(time) {
    const i = countUpTo(this.began, time) - 1;
    if (i < 0) return [0, 0];
    const inside = this.insideBefore[i] + Math.min(time, this.ended[i]) - this.began[i];
    const waited = this.waitedBefore[i] + Math.min(time - this.began[i], this.waited[i]);
    return [inside - waited, waited];
  }

  // The call under way, or else the last one before.
  callAt(time) {
    const index = countUpTo(this.began, time) - 1;
    return { index, inside: index >= 0 && time <= this.ended[index] };
  }

  doing(time) {
    if (time > this.detailEnd) return "no detail";
    const { index, inside } = this.callAt(time);
    return inside ? this.names[this.call[index]] : "compute";
  }

  summary() {
    if (this.named && this.fate.startsWith("SIG")) return this.fate;
    const [compute, communicate, wait] = this.split;
    return `${percent(wait / (compute + communicate + wait || 1))} wait`;
  }
}

// A process with no traced calls waits for as much of the time as it uses no CPU.
class ProcessRow {
  constructor(process) {
    Object.assign(this, process, { process, series: new Series(process.samples, process.start) });
    this.ready = this.start;
    this.end = this.done = this.series.end;
    let [since, idle] = [this.start, 0];
    this.idleUntil = process.samples.map(([until, cpus]) => {
      idle += (until - since) * (1 - Math.min(1, cpus));
      since = until;
      return idle;
    });
  }

  spent(time) {
    const i = Math.min(countUpTo(this.series.times, time), this.samples.length - 1);
    const [until, cpus] = this.samples[i];
    return [0, this.idleUntil[i] - (until - time) * (1 - Math.min(1, cpus))];
  }

  doing(time) {
    return `${percent(this.series.at(time)?.[1] ?? 0)} CPU`;
  }

  summary() {
    return sizeText(this.memory);
  }
}

class StepRow {
  constructor(step) {
    Object.assign(this, step, { named: Boolean(step.failure) });
  }

  doing() {
    return "running";
  }

  summary() {
    return timeText(this.end - this.start);
  }
}

// In the order that they left.
class Messages {
  constructor(columns, column, ranks) {
    for (const [name, place] of Object.entries(columns)) this[name] = column(place);
    this.left = this.send.map((call, i) => ranks[this.sender[i]].began[call]);
    this.arrived = this.receive.map((call, i) => ranks[this.receiver[i]].ended[call]);
    let latest = -Infinity;
    this.allArrived = this.arrived.map((time) => (latest = Math.max(latest, time)));
  }

  // How many are in flight between two times, and which, unless there are more than `most`.
  between(from, to, most) {
    const all = [];
    const last = countUpTo(this.left, to);
    let count = 0;
    const first = countUpTo(this.allArrived, from - 1);
    for (let i = first; i < last; i++) count += this.arrived[i] >= from;
    if (count > most) return { chosen: all, count };
    for (let i = first; i < last; i++) if (this.arrived[i] >= from) all.push(i);
    return { chosen: all, count };
  }
}

const percent = (share) => `${Math.round(share * 100)}%`;
const countText = (count) => count.toLocaleString("en");

function sizeText(size) {
  const power = clamp(Math.floor(Math.log2(size || 1) / 10), 0, 4);
  return `${+(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// With `step`, as many digits as tell apart two times that far apart.
function timeText(ticks, step) {
  const seconds = Math.abs(ticks) / TICKS;
  const sign = ticks < 0 ? "-" : "";
  if (!ticks) return "0";
  if (seconds >= 120 && !(step < TICKS)) {
    const whole = Math.round(seconds);
    const parts = [
      [Math.floor(whole / 3600), "h"],
      [Math.floor(whole / 60) % 60, "m"],
      [whole % 60, "s"],
    ];
    return (
      sign +
      parts
        .filter(([count]) => count)
        .map((part) => part.join(""))
        .join(" ")
    );
  }
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  if (!step) return `${sign}${+(seconds * scale).toPrecision(3)} ${unit}`;
  const digits = clamp(Math.ceil(-Math.log10((step / TICKS) * scale) - 1e-9), 0, 7);
  return `${sign}${(seconds * scale).toFixed(digits)} ${unit}`;
}
