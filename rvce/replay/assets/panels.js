// Everything around the timeline: the heading, the findings, the tables and the matrix.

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
  for (const [text, caution] of facts.findings)
    element(byId("findings"), "li", text, caution ? "caution" : "");
}

// A cell is text, or a bar's [start, length] as shares of its width.
function fillTable(table, titles, rows) {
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
    className,
    cells: [
      span.label,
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

class Matrix {
  static MARGIN = 42;
  static SIDE = 232;

  constructor() {
    this.count = facts.lanes.length;
    this.cell = Matrix.SIDE / this.count;
    this.flows = new Map(facts.flows.map((flow) => [flow[0] * this.count + flow[1], flow]));
    this.byBytes = true;
    byId("matrix-panel").hidden = !facts.flows.length;
    byId("matrix").onpointermove = (event) =>
      showTip(event, this.describe(event.offsetX, event.offsetY));
    byId("matrix").onpointerleave = (event) => showTip(event, null);
    byId("by-bytes").onclick = () => this.choose(true);
    byId("by-count").onclick = () => this.choose(false);
  }

  choose(byBytes) {
    this.byBytes = byBytes;
    byId("by-bytes").setAttribute("aria-pressed", byBytes);
    byId("by-count").setAttribute("aria-pressed", !byBytes);
    this.draw();
  }

  draw() {
    const { MARGIN, SIDE } = Matrix;
    const pen = prepareCanvas(byId("matrix"), MARGIN + SIDE + 16, MARGIN + SIDE);
    const [field, text] = this.byBytes ? [3, sizeText] : [2, countText];
    const most = facts.flows.reduce((peak, flow) => Math.max(peak, flow[field]), 1);
    const side = Math.max(1, this.cell - (this.cell > 8 ? 2 : 0));
    pen.fillStyle = colour("paper");
    pen.fillRect(MARGIN, MARGIN, SIDE, SIDE);
    const ink = colour("accent");
    for (const flow of facts.flows) {
      const [x, y] = [flow[1], flow[0]].map((lane) => MARGIN + (lane + 0.5) * this.cell);
      const strength = Math.sqrt(flow[field] / most);
      Object.assign(pen, { fillStyle: ink, globalAlpha: 0.12 + 0.88 * strength });
      pen.fillRect(x - side / 2, y - side / 2, side, side);
      pen.globalAlpha = 1;
      if (side > 50) write(pen, text(flow[field]), x, y, strength > 0.6 ? "card" : "ink", "center");
    }
    for (
      let lane = 0;
      lane < this.count;
      lane += 2 ** Math.max(0, Math.ceil(Math.log2(24 / this.cell)))
    ) {
      const at = MARGIN + (lane + 0.5) * this.cell;
      const label = facts.lanes[lane].label.match(/^rank (\d+)/)?.[1] ?? `${lane}`;
      write(pen, label, at, MARGIN - 8, "soft", "center");
      write(pen, label, MARGIN - 5, at, "soft", "right");
    }
    write(pen, "receiver", MARGIN, 14, "soft");
    write(pen, `strongest: ${text(most)}`, MARGIN + SIDE, 14, "soft", "right");
    pen.rotate(-Math.PI / 2);
    write(pen, "sender", -MARGIN - SIDE / 2, 6, "soft", "center");
  }

  describe(x, y) {
    const [to, from] = [x, y].map((at) => Math.floor((at - Matrix.MARGIN) / this.cell));
    if (!facts.lanes[from] || !facts.lanes[to]) return null;
    const flow = this.flows.get(from * this.count + to);
    return [
      `${facts.lanes[from].label} → ${facts.lanes[to].label}`,
      flow
        ? `${countText(flow[2])} message${flow[2] === 1 ? "" : "s"}, ${sizeText(flow[3])}`
        : "nothing",
    ];
  }
}
