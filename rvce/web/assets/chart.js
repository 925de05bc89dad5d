// A line chart of one metric. A point is its seconds, its value as printed, and its number or null.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { live } from "./live.js";
import { button, card } from "./widgets.js";

const SIDE = 1000; // of the drawing, which is stretched to fit
const MINUTES = [1, 2, 5, 10, 15, 30];
const TIME_STEPS = [
  ...[...MINUTES, ...MINUTES.map((it) => 60 * it)],
  ...[1, 2, 3, 6, 12, 24, 48, 120, 240, 720].map((it) => 3600 * it),
];

/** A function that draws the lines. Between calls it keeps the cursor and the kind of axis. */
export function lineChart(metric) {
  let [cursor, wantsLog] = [null, false];
  const set = (change) => (event) => {
    change(event);
    live.onChange();
  };

  return (lines, namesJobs) => {
    const { unit, scale } = lines[0];
    const numbers = lines.flatMap((line) =>
      line.points.map(([, , it]) => it).filter((it) => it != null),
    );
    const [low, high] = [Math.min(...numbers) / scale, Math.max(...numbers) / scale];
    const isLog = wantsLog && low > 0;
    const y = isLog ? logAxis(low, high) : linearAxis(low, high);
    const end = Math.max(1, ...lines.map((line) => line.points.at(-1)[0]));
    const path = (line) =>
      trace(
        line.points,
        (at) => at / end,
        (number) => y.share(number / scale),
      );
    const move = (share) => (cursor = Math.min(1, Math.max(0, share)) * end);
    const plot = {
      style: { marginLeft: `${Math.max(5, ...y.ticks.map((it) => y.words(it).length)) + 4}ch` },
      tabindex: 0,
      role: "img",
      "aria-label": `${metric} over time. The arrow keys read its values.`,
      onpointermove: set(({ clientX, currentTarget }) => {
        const box = currentTarget.getBoundingClientRect();
        move((clientX - box.left) / box.width);
      }),
      onpointerleave: set(() => (cursor = null)),
      onblur: set(() => (cursor = null)),
      onkeydown: set((event) => {
        const step = { ArrowLeft: -0.02, ArrowRight: 0.02, Home: -1, End: 1 }[event.key];
        if (!step) return;
        event.preventDefault();
        move((cursor ?? end) / end + step);
      }),
    };
    const log = { "aria-pressed": String(isLog), disabled: low <= 0, title: "A logarithmic axis" };
    return card(
      unit ? `${metric} (${unit})` : metric,
      button(
        "log",
        set(() => (wantsLog = !isLog)),
        "plain.small",
        log,
      ),
      h(
        ".lines",
        plot,
        y.ticks.map((tick) =>
          h("span.level", { style: { bottom: percent(y.share(tick)) } }, h("span", y.words(tick))),
        ),
        times(end).map((at) =>
          h("span.time", { style: { left: percent(at / end) } }, duration(at)),
        ),
        h(
          "svg",
          { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none" },
          lines.map((line) =>
            path(line).map((d, isDots) =>
              h(`path.series-${line.colour}${isDots ? ".dots" : ""}`, { d }),
            ),
          ),
        ),
        cursor != null && h("span.cursor", { style: { left: percent(cursor / end) } }),
      ),
      h(
        "p.readings",
        h("span.soft", cursor == null ? "last" : `at ${duration(cursor)}`),
        lines.map((line) => reading(line, cursor, namesJobs)),
      ),
    );
  };
}

const percent = (share) => `${(100 * share).toFixed(2)}%`;

function reading(line, cursor, namesJobs) {
  const [, value] = line.points.findLast(([at]) => cursor == null || at <= cursor) ?? [];
  const name = namesJobs && h("span", `job ${line.job} `);
  const note = line.sampled && h("span", " (sampled)");
  return h(`span.key.series-${line.colour}`, name, h("b", value ?? "–"), note);
}

/** Two paths: the line, with a gap where there is no number, and dots where each part ends. */
function trace(points, across, up) {
  let [line, dots] = ["", ""];
  points.forEach(([at, , number], place) => {
    if (number == null) return;
    const spot = `${(SIDE * across(at)).toFixed(1)} ${(SIDE * (1 - up(number))).toFixed(1)}`;
    line += (points[place - 1]?.[2] == null ? "M" : "L") + spot;
    if (points[place + 1]?.[2] == null) dots += `M${spot}h0`;
  });
  return [line, dots];
}

function times(end) {
  const step = TIME_STEPS.find((it) => end / it <= 5) ?? end;
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, place) => place * step);
}

function linearAxis(low, high) {
  const isFlat = high - low <= Math.abs(high) * 1e-12;
  const margin = isFlat ? Math.abs(high) / 10 || 1 : 0;
  const rough = (high + margin) / 5 - (low - margin) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((it) => it * unit >= rough) ?? 10);
  const [first, last] = [Math.floor((low - margin) / step), Math.ceil((high + margin) / step)];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, place) => (first + place) * step),
    share: (value) => (value / step - first) / (last - first),
    words: short,
  };
}

function logAxis(low, high) {
  const first = Math.floor(Math.log10(low));
  const step = Math.ceil((Math.ceil(Math.log10(high)) - first) / 5) || 1;
  const steps = Math.ceil((Math.log10(high) - first) / step) || 1;
  return {
    ticks: Array.from({ length: steps + 1 }, (_, place) => 10 ** (first + place * step)),
    share: (value) => (Math.log10(value) - first) / (steps * step),
    words: short,
  };
}

function short(value) {
  const exact = +value.toPrecision(14);
  const isPlain = !exact || (Math.abs(exact) >= 1e-3 && Math.abs(exact) < 1e6);
  return isPlain ? String(exact) : exact.toExponential().replace("e+", "e");
}
