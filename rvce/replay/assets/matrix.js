// Who sent how much to whom, with a cell for each pair of lanes.

class Matrix {
  static MARGIN = 42;
  static SIDE = 232;

  constructor() {
    this.count = facts.lanes.length;
    this.cell = Matrix.SIDE / this.count;
    this.flows = new Map(facts.flows.map((flow) => [flow[0] * this.count + flow[1], flow]));
    this.byBytes = true;
    byId("matrix-panel").hidden = !facts.flows.length;
    this.chosen = null; // the keyboard's cell, as [sender, receiver]
    byId("matrix").onpointermove = (event) => {
      const cell = [event.offsetY, event.offsetX].map((at) => (at - Matrix.MARGIN) / this.cell);
      showTip(event, this.describe(...cell.map(Math.floor)));
    };
    byId("matrix").onkeydown = (event) => this.press(event);
    byId("matrix").onfocus = ({ target }) =>
      target.matches(":focus-visible") && this.select(facts.flows[0].slice(0, 2));
    byId("matrix").onblur = () => this.select(null);
    byId("matrix").onpointerleave = (event) => showTip(event, null);
    byId("by-bytes").onclick = () => this.choose(true);
    byId("by-count").onclick = () => this.choose(false);
  }

  press(event) {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[
      event.key
    ];
    if (event.key === "Escape") this.select(null);
    if (!move || isShortcut(event)) return;
    event.preventDefault();
    this.select((this.chosen ?? [0, 0]).map((at, i) => clamp(at + move[i], 0, this.count - 1)));
  }

  select(cell) {
    this.chosen = cell;
    this.draw();
    if (!cell) return showTip(null, null);
    const [y, x] = cell.map((lane) => Matrix.MARGIN + (lane + 0.5) * this.cell);
    showTipOn(byId("matrix"), x, y, this.describe(...cell));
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
    if (this.chosen) {
      const [y, x] = this.chosen.map((lane) => MARGIN + lane * this.cell);
      Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 2 });
      pen.strokeRect(x, y, this.cell, this.cell - 1);
    }
    write(pen, "receiver", MARGIN, 14, "soft");
    write(pen, `strongest: ${text(most)}`, MARGIN + SIDE, 14, "soft", "right");
    pen.rotate(-Math.PI / 2);
    write(pen, "sender", -MARGIN - SIDE / 2, 6, "soft", "center");
  }

  describe(from, to) {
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
