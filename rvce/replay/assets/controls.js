// Play, scrub, zoom, pan and hover. Input only changes state; one frame callback draws it.

const CROSSING = 12000; // milliseconds for the playhead to cross the view

class Controls {
  constructor(timeline) {
    Object.assign(this, { timeline, playing: false, stale: true, hovered: null, drag: null });
    byId("play").onclick = () => this.play(!this.playing);
    byId("scrub").oninput = (event) => this.seek(event.target.value * timeline.length);
    byId("zoom-in").onclick = () => this.zoom(0.5);
    byId("zoom-out").onclick = () => this.zoom(2);
    byId("zoom-all").onclick = byId("overlay").ondblclick = () => this.reset();
    byId("arrows").onchange = (event) => {
      timeline.showArrows = event.target.checked;
      this.redraw(true);
    };
    byId("arrow-choice").hidden = !timeline.messages.left.length;
    byId("other-key").hidden = !timeline.ranks.length;
    const lighter = facts.lighter === 1 ? "lighter process has" : "lighter processes have";
    if (facts.lighter)
      byId("lighter").textContent = `${countText(facts.lighter)} ${lighter} no lane`;
    this.followPointer(byId("overlay"));
    this.followKeys(byId("overlay"));
    addEventListener("keydown", (event) => this.press(event));
    addEventListener("resize", () => this.redraw(true));
  }

  followPointer(canvas) {
    const { timeline } = this;
    canvas.addEventListener(
      "wheel",
      (event) => {
        if (event.offsetX < timeline.left || event.offsetX > timeline.left + timeline.width) return;
        event.preventDefault();
        const unit = event.deltaMode ? 30 : 1;
        if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
          this.pan((event.deltaX * unit) / timeline.width);
        else this.zoom(Math.exp((event.deltaY * unit) / 300), timeline.time(event.offsetX));
      },
      { passive: false },
    );
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = { x: event.offsetX, scrubs: event.offsetY < AXIS, moved: false };
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      if (event.type === "pointerup" && this.drag && !this.drag.moved) this.seekTo(event.offsetX);
      this.drag = null;
    };
    canvas.onpointermove = (event) => {
      this.hover(event, this.drag ? null : underPointer(timeline, event.offsetX, event.offsetY));
      if (this.drag && (this.drag.moved || Math.abs(event.offsetX - this.drag.x) > 3)) {
        if (this.drag.scrubs) this.seekTo(event.offsetX);
        else this.pan((this.drag.x - event.offsetX) / timeline.width);
        Object.assign(this.drag, { x: event.offsetX, moved: true });
      }
    };
    canvas.onpointerleave = (event) => this.hover(event, null);
  }

  // Left and right pan until up or down has chosen a lane.
  followKeys(canvas) {
    const { timeline } = this;
    const cursor = new Cursor(timeline);
    const leave = () => {
      cursor.row = null;
      this.hover(null, null);
    };
    canvas.onblur = leave;
    canvas.onkeydown = (event) => {
      if (event.key === "Escape") leave();
      const move = {
        ArrowUp: () => cursor.moveLane(-1),
        ArrowDown: () => cursor.moveLane(1),
        ArrowLeft: cursor.row && (() => cursor.moveAlong(-1)),
        ArrowRight: cursor.row && (() => cursor.moveAlong(1)),
        m: () => cursor.moveMessage(1),
        M: () => cursor.moveMessage(-1),
      }[event.key];
      if (!move || isShortcut(event)) return;
      event.preventDefault();
      const found = (this.hovered = move());
      this.seek(found.time);
      showTipOn(canvas, timeline.x(found.time), found.y, found.lines);
    };
  }

  press(event) {
    const action = {
      " ": () => this.play(!this.playing),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.reset(),
      ArrowLeft: () => this.pan(-0.2),
      ArrowRight: () => this.pan(0.2),
    }[event.key];
    const ownKey =
      event.key === " " ? "button, #arrows" : event.key.startsWith("Arrow") && "#scrub, .rows";
    if (
      !action ||
      event.defaultPrevented ||
      isShortcut(event) ||
      (ownKey && event.target.matches(ownKey))
    )
      return;
    event.preventDefault();
    action();
  }

  hover(event, found) {
    this.hovered = found;
    showTip(event, found?.lines);
    this.redraw(false);
  }

  zoom(factor, around) {
    const { from, to, span, playhead, length } = this.timeline;
    around ??= playhead !== null && playhead >= from && playhead <= to ? playhead : from + span / 2;
    factor = clamp(span * factor, 20, length) / span;
    this.timeline.show(around - (around - from) * factor, span * factor);
    this.redraw(true);
  }

  pan(views) {
    const { from, span } = this.timeline;
    this.timeline.show(from + views * span, span);
    this.redraw(true);
  }

  reset() {
    this.play(false);
    this.timeline.playhead = null;
    this.zoom(Infinity);
  }

  seekTo(x) {
    const { timeline } = this;
    this.seek(clamp(timeline.time(x), timeline.from, timeline.to));
  }

  // The view follows the playhead.
  seek(time) {
    const { timeline } = this;
    timeline.playhead = clamp(time, 0, timeline.length);
    const outside = timeline.playhead < timeline.from || timeline.playhead > timeline.to;
    if (outside) timeline.show(time - timeline.span * (this.playing ? 0.02 : 0.5), timeline.span);
    this.redraw(outside);
  }

  play(playing) {
    const { playhead, from, length } = this.timeline;
    Object.assign(this, { playing, playedAt: performance.now() });
    byId("play").textContent = playing ? "Pause" : "Play";
    if (playing) this.seek(playhead === null || playhead >= length ? from : playhead);
  }

  redraw(viewChanged) {
    this.stale ||= viewChanged;
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { timeline } = this;
    this.frame = null;
    if (this.playing) {
      const now = performance.now();
      this.seek(
        timeline.playhead + (Math.min(now - this.playedAt, 200) / CROSSING) * timeline.span,
      );
      this.playedAt = now;
      if (timeline.playhead >= timeline.length) this.play(false);
    }
    if (this.stale) timeline.drawBase();
    this.stale = false;
    timeline.drawOverlay(this.hovered);
    this.report();
  }

  report() {
    const { from, span, length, playhead, arrows, showArrows } = this.timeline;
    Object.assign(byId("window").style, {
      left: `${(from / length) * 100}%`,
      width: `${(span / length) * 100}%`,
    });
    byId("scrub").value = (playhead ?? from) / length;
    byId("clock").textContent =
      playhead === null
        ? (span < length ? `showing ${timeText(span)} of ` : "") + timeText(length)
        : `${timeText(playhead, span / 200)} / ${timeText(length)}`;
    const crowded = showArrows && arrows.count > arrows.chosen.length;
    byId("arrow-note").textContent =
      `${countText(arrows.count)} message${arrows.count === 1 ? "" : "s"} in view` +
      (crowded ? ": zoom in to see their arrows" : "");
  }
}

async function start() {
  fillHeading();
  fillTables();
  const matrix = new Matrix();
  matrix.draw();
  const timeline = new Timeline(await unpackColumns());
  byId("timeline").hidden = !timeline.rows.length;
  const controls = new Controls(timeline);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => {
    matrix.draw();
    controls.redraw(true);
  };
  controls.draw();
  document.body.dataset.ready = "yes";
}

start();
