// Draws the timeline on two canvases: `base` changes with the view, `overlay` with the playhead.
// Each column of pixels shows the share of its time spent in each way, so nothing is too small to count.

const [AXIS, CHART, MOST_ARROWS, NARROW] = [24, 58, 900, 560];
const CHARTS = [
  { label: "CPUs", field: 1, asked: facts.asked.cpus, text: (cpus) => cpus.toFixed(1) },
  { label: "memory", field: 2, asked: facts.asked.memory, text: sizeText },
  { label: "I/O", field: 3, text: (rate) => `${sizeText(rate)}/s` },
];

class Timeline {
  constructor(column) {
    this.ranks = facts.lanes.map((lane) => new RankRow(lane, column));
    this.messages = new Messages(facts.messages, column, this.ranks);
    const lanes = [...this.ranks, ...facts.processes.map((process) => new ProcessRow(process))];
    const steps = facts.steps.length > 1 || !lanes.length ? facts.steps : [];
    this.rows = [...steps.map((step) => new StepRow(step)), ...lanes];
    this.usage = new Series(facts.usage, facts.usage[0]?.[0] ?? 0);
    this.charts = CHARTS.map((chart) => ({ ...chart, peak: this.usage.peak(chart.field) }));
    this.charts = this.charts.filter((chart) => chart.peak > 0);
    this.length = Math.max(facts.length, 1000);
    // It opens on the ranks' own work, just before the first of them is ready.
    const ready = this.ranks.reduce((first, row) => Math.min(first, row.ready), Infinity);
    const from = this.ranks.length ? Math.max(0, ready - (this.length - ready) / 50) : 0;
    this.show(from, this.length - from);
    this.playhead = null;
    this.showArrows = true;
    this.arrows = { chosen: [], count: 0 };
    this.layOut();
  }

  layOut() {
    const pitch = clamp(Math.floor(400 / this.rows.length), this.rows.length > 4000 ? 1 : 3, 50);
    const gap = pitch > 5 ? Math.max(1, Math.round(pitch * 0.36)) : 0;
    const nodes = new Set(this.rows.map((row) => row.node).filter(Boolean));
    this.rows.forEach((row, i) => {
      Object.assign(row, { top: AXIS + 6 + i * pitch, height: pitch - gap });
      row.middle = row.top + row.height / 2;
      row.title =
        nodes.size > 1 && row.node ? `${row.label} · ${row.node.split(".")[0]}` : row.label;
    });
    // Where not all labels fit, those that a finding names come first.
    this.labelled = [];
    for (const row of [...this.rows.filter((each) => each.named), ...this.rows])
      if (this.labelled.every((other) => Math.abs(other.middle - row.middle) >= 13))
        this.labelled.push(row);
    this.lanesEnd = AXIS + 6 + this.rows.length * pitch;
    this.charts.forEach((chart, i) => (chart.top = this.lanesEnd + 8 + i * CHART));
    this.height = this.lanesEnd + 4 + this.charts.length * CHART;
    this.longestTitle = this.rows.reduce((most, row) => Math.max(most, row.title.length), 0);
  }

  fitWidth(room) {
    const labels = this.longestTitle * 7;
    this.left = room < NARROW ? clamp(labels + 6, 54, 96) : clamp(labels + 22, 76, 190);
    this.right = room < NARROW ? 72 : 116;
    this.width = Math.max(100, room - this.left - this.right);
  }

  get span() {
    return this.to - this.from;
  }

  x(time) {
    return this.left + ((time - this.from) / this.span) * this.width;
  }

  time(x) {
    return this.from + ((x - this.left) / this.width) * this.span;
  }

  show(from, span) {
    span = clamp(span, 20, this.length);
    this.from = clamp(from, 0, this.length - span);
    this.to = this.from + span;
  }

  drawBase() {
    this.fitWidth(byId("plot").clientWidth);
    const pen = prepareCanvas(byId("base"), this.left + this.width + this.right, this.height);
    this.drawLanes(pen);
    this.drawAxis(pen);
    for (const { title, middle, named } of this.labelled)
      write(pen, title, this.left - 8, middle, named ? "bad" : "ink", "right", this.left - 8);
    for (const chart of this.charts) this.drawChart(pen, chart);
    this.clipped(pen, () => {
      for (const row of this.rows) this.drawNames(pen, row);
      this.drawArrows(pen);
    });
    for (const row of this.ranks)
      if (row.named && row.fate && !row.vanished) this.drawEnd(pen, row);
  }

  // A bar where a rank broke off.
  drawEnd(pen, row) {
    if (row.end < this.from || row.end > this.to) return;
    Object.assign(pen, { fillStyle: colour("bad"), globalAlpha: 1 });
    pen.fillRect(this.x(row.end) - 1, row.top - 3, 3, row.height + 6);
  }

  clipped(pen, draw) {
    pen.save();
    pen.beginPath();
    pen.rect(this.left, 0, this.width, this.height);
    pen.clip();
    draw();
    pen.restore();
  }

  drawAxis(pen) {
    const rough = (this.span / this.width) * Math.min(110, this.width / 3.5);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const clockSteps = [60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400].map(
      (seconds) => seconds * TICKS,
    );
    const step =
      (rough > 50 * TICKS && clockSteps.find((each) => each >= rough)) ||
      [1, 2, 5, 10].map((each) => each * decade).find((each) => each >= rough);
    for (let i = Math.ceil(this.from / step); i * step <= this.to; i++) {
      const x = Math.round(this.x(i * step));
      write(pen, timeText(i * step, step), x, 9, "soft", "center");
      Object.assign(pen, {
        fillStyle: colour("rule"),
        globalCompositeOperation: "destination-over",
      });
      pen.fillRect(x, AXIS - 5, 1, this.height - AXIS + 1);
      pen.globalCompositeOperation = "source-over";
    }
  }

  drawLanes(pen) {
    const scale = (size) => Math.round(size * devicePixelRatio);
    const across = scale(this.width);
    const image = pen.createImageData(across, scale(this.lanesEnd));
    const pixels = new Uint32Array(image.data.buffer);
    const [compute, communicate, wait, other] = ["compute", "communicate", "wait", "other"].map(
      pixelOf,
    );
    const each = this.span / across;
    for (const row of this.rows) {
      const [top, tall] = [scale(row.top), Math.max(1, scale(row.height))];
      const first = Math.max(0, Math.floor((row.start - this.from) / each));
      let since = Math.max(row.start, this.from);
      const plain = row instanceof StepRow ? compute : other;
      let before = row.spent?.(since);
      for (let x = first; x < across && since < row.end; x++) {
        const until = Math.min(row.end, this.from + (x + 1) * each);
        const known = since < row.done && until > row.ready && until > since;
        const after = row.spent?.(until);
        const waiting = known ? ((after[1] - before[1]) / (until - since)) * tall : 0;
        const inside = known ? ((after[0] - before[0]) / (until - since)) * tall + waiting : 0;
        for (let y = 0.5, at = top * across + x; y < tall; y++, at += across) {
          pixels[at] = !known ? plain : y < waiting ? wait : y < inside ? communicate : compute;
        }
        [since, before] = [until, after];
      }
    }
    pen.putImageData(image, scale(this.left), 0);
  }

  drawNames(pen, row) {
    if (row.height < 13) return;
    const name = (text, from, to) => {
      const [left, right] = [
        Math.max(this.x(from), this.left),
        Math.min(this.x(to), this.left + this.width),
      ];
      if (right - left > 30 && right - left > pen.measureText(text).width + 10)
        write(pen, text, (left + right) / 2, row.middle, "ink", "center");
    };
    if (row instanceof StepRow) name(row.label, row.start, row.end);
    if (!(row instanceof RankRow)) return;
    // Whatever is wide enough for its name lies under one of these points.
    const calls = new Set();
    for (let x = 0; x < this.width; x += 40) calls.add(row.callAt(this.time(this.left + x)).index);
    for (const i of calls) if (i >= 0) name(row.names[row.call[i]], row.began[i], row.ended[i]);
  }

  // From the edge of one lane to the edge of the other.
  ends(sender, left, receiver, arrived) {
    const side = Math.sign(receiver.middle - sender.middle) || 1;
    const inset = (row) => side * row.height * 0.3;
    return [
      this.x(left),
      sender.middle + inset(sender),
      this.x(arrived),
      receiver.middle - inset(receiver),
    ];
  }

  messageEnds(i) {
    const { sender, left, receiver, arrived } = this.messages;
    return this.ends(this.ranks[sender[i]], left[i], this.ranks[receiver[i]], arrived[i]);
  }

  drawArrows(pen) {
    this.arrows = this.messages.between(this.from, this.to, this.showArrows ? MOST_ARROWS : 0);
    const { chosen } = this.arrows;
    Object.assign(pen, { strokeStyle: colour("ink"), fillStyle: colour("ink") });
    pen.globalAlpha = clamp(8 / Math.sqrt(chosen.length), 0.3, 0.75);
    for (const i of chosen) drawArrow(pen, ...this.messageEnds(i));
    pen.setLineDash([3, 3]);
    for (const [parent, call, child] of this.showArrows ? facts.spawns : []) {
      const [from, to] = [this.ranks[parent], this.ranks[child]];
      drawArrow(pen, ...this.ends(from, from.began[call], to, to.start));
    }
  }

  drawChart(pen, chart) {
    const [tall, bottom] = [CHART - 16, chart.top + CHART - 12];
    // A request far above the use would flatten the chart; the findings give it in any case.
    const asked = chart.asked <= chart.peak * 4 ? chart.asked : 0;
    const y = (value) => bottom - (value / Math.max(chart.peak, asked || 0)) * tall;
    const line = new Path2D();
    // Nothing is known after the last sample, so the line ends there and does not fall.
    const end = Math.min(this.left + this.width, this.x(this.usage.end));
    for (let x = this.left; x <= end; x++) {
      line.lineTo(x, y(this.usage.peak(chart.field, this.time(x), this.time(x + 1))));
    }
    Object.assign(pen, {
      strokeStyle: colour("accent"),
      fillStyle: colour("compute"),
      lineWidth: 1.25,
    });
    pen.stroke(line);
    line.lineTo(Math.max(end, this.left), bottom);
    line.lineTo(this.left, bottom);
    pen.globalAlpha = 0.22;
    pen.fill(line);
    Object.assign(pen, { globalAlpha: 1, lineWidth: 1 });
    write(pen, chart.label, this.left - 8, bottom - tall / 2, "ink", "right");
    if (!asked) return;
    pen.fillStyle = colour("soft");
    for (let x = 0; x < this.width; x += 7) pen.fillRect(this.left + x, Math.round(y(asked)), 3, 1);
    write(
      pen,
      `asked for ${chart.text(asked).replace(/\.0$/, "")}`,
      this.left + 4,
      y(asked) + 9,
      "soft",
    );
  }

  drawOverlay(hovered) {
    const pen = prepareCanvas(byId("overlay"), this.left + this.width + this.right, this.height);
    const [now, margin] = [this.playhead, this.left + this.width + (this.right > 100 ? 10 : 4)];
    for (const row of this.labelled) {
      const over = now > row.end ? (row.fate ?? "") : "";
      const text =
        now === null ? row.summary() : now < row.start || now > row.end ? over : row.doing(now);
      const ink = row.named && text === row.fate ? "bad" : "soft";
      write(pen, text, margin, row.middle, ink, "left", this.right - 4);
    }
    for (const { field, text, peak, top } of this.charts) {
      const [value, middle] = [now === null ? peak : this.usage.at(now)?.[field], top + CHART / 2];
      write(pen, now === null ? "peak" : "now", margin, middle - 11, "soft");
      write(pen, value === undefined ? "no sample" : text(value), margin, middle + 3, "soft");
    }
    this.clipped(pen, () => {
      if (now !== null) this.drawPlayhead(pen, now);
      Object.assign(pen, { strokeStyle: colour("ink"), fillStyle: colour("ink"), lineWidth: 2 });
      if (hovered?.message !== undefined) drawArrow(pen, ...this.messageEnds(hovered.message));
      if (hovered?.box) {
        const [row, from, to] = hovered.box;
        const left = Math.max(this.x(from), 0);
        pen.strokeRect(left, row.top, Math.min(this.x(to), margin) - left, row.height);
      }
    });
  }

  drawPlayhead(pen, now) {
    const x = clamp(this.x(now), 0, this.left + this.width + 2);
    Object.assign(pen, { fillStyle: colour("card"), globalAlpha: 0.4 });
    pen.fillRect(x, AXIS, this.left + this.width - x, this.height);
    Object.assign(pen, { fillStyle: colour("ink"), globalAlpha: 1 });
    pen.fillRect(x - 0.75, AXIS - 5, 1.5, this.height - AXIS + 1);
    const { left, arrived } = this.messages;
    for (const i of this.messages.between(now, now, this.showArrows ? MOST_ARROWS : 0).chosen) {
      const [, from, , to] = this.messageEnds(i);
      pen.beginPath();
      pen.arc(x, from + (to - from) * ((now - left[i]) / (arrived[i] - left[i] || 1)), 3.5, 0, 7);
      pen.fill();
    }
  }
}
