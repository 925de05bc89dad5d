// Everything around the timeline: the heading, the findings and the tables.

function element(parent, tag, text = "", className = "") {
  return parent.appendChild(
    Object.assign(document.createElement(tag), { textContent: text, className }),
  );
}

function fillHeading() {
  byId("name").textContent = facts.name;
  byId("job").textContent =
    `job ${facts.job}` + (facts.attempt > 1 ? `, attempt ${facts.attempt}` : "");
  Object.assign(byId("state"), { textContent: facts.state, className: facts.state });
  byId("reason").textContent = facts.reason;
  for (const [text, caution] of facts.findings)
    element(byId("findings"), "li", text, caution ? "caution" : "");
}

// A cell is text, or a bar's [start, length] as shares of its width.
function fillTable(table, titles, rows) {
  table.replaceChildren();
  const heading = element(table, "tr");
  for (const title of titles) element(heading, "th", title);
  for (const { cells, className } of rows) {
    const row = element(table, "tr", "", className);
    for (const cell of cells) {
      if (!Array.isArray(cell)) element(row, "td", cell);
      else
        Object.assign(element(element(row, "td", "", "bar"), "div").style, {
          marginLeft: `${cell[0] * 98}%`,
          width: `${cell[1] * 98}%`,
        });
    }
  }
}

function fillTables() {
  fillProcesses("memory");
  byId("calls-panel").hidden = !facts.calls.length;
  const longest = facts.calls[0]?.[2] || 1;
  fillTable(
    byId("calls"),
    ["call", "", "count", "time"],
    facts.calls.map(([name, count, ticks]) => ({
      cells: [name, [0, ticks / longest], countText(count), timeText(ticks)],
    })),
  );
  const start = Math.min(...facts.phases.map((phase) => phase.start));
  const whole = Math.max(...facts.phases.map((phase) => phase.end)) - start || 1;
  const row = (className) => (span) => ({
    className: span.failure ? `${className} failed` : className,
    cells: [
      span.failure && className ? `${span.label}: ${span.failure}` : span.label,
      [(span.start - start) / whole, (span.end - span.start) / whole],
      timeText(span.end - span.start),
      span.cpu === null ? "" : timeText(span.cpu * TICKS),
      span.memory ? sizeText(span.memory) : "",
    ],
  });
  const steps = facts.steps.length > 1 ? facts.steps.map(row("step")) : [];
  const rows = facts.phases.flatMap((phase) => [
    row("")(phase),
    ...(phase.label === "run" ? steps : []),
  ]);
  fillTable(byId("phases"), ["phase", "", "time", "CPU", "memory"], rows);
}

const WEIGHTS = {
  memory: (process) => process.memory,
  cpu: (process) => process.cpu,
  io: (process) => process.read + process.written,
};

// The heaviest by one of the weights. The page has a third of its processes for each.
function fillProcesses(by) {
  const weigh = WEIGHTS[by];
  const chosen = [...facts.heaviest].sort((a, b) => weigh(b) - weigh(a)).slice(0, 15);
  const severalNodes = new Set(facts.heaviest.map((process) => process.node)).size > 1;
  byId("processes-panel").hidden = !chosen.length;
  byId("processes-note").textContent =
    chosen.length < facts.sampled ? `${chosen.length} of ${countText(facts.sampled)}` : "";
  for (const name in WEIGHTS) {
    byId(`by-${name}`).setAttribute("aria-pressed", name === by);
    byId(`by-${name}`).onclick = () => fillProcesses(name);
  }
  fillTable(
    byId("processes"),
    ["command", "", "memory", "CPU", "read", "written", "process"],
    chosen.map((process) => {
      const rank = facts.lanes.find(
        (lane) => lane.process?.pid === process.pid && lane.node === process.node,
      );
      const node = severalNodes ? ` · ${process.node.split(".")[0]}` : "";
      return {
        cells: [
          process.command,
          [0, weigh(process) / (weigh(chosen[0]) || 1)],
          sizeText(process.memory),
          timeText(process.cpu * TICKS),
          sizeText(process.read),
          sizeText(process.written),
          (rank ?? process).label + node,
        ],
      };
    }),
  );
}
