// The keyboard's place in the timeline: a lane, and one of its calls or messages.
// Each move gives what the pointer would find there, with the time and height to show it at.

class Cursor {
  constructor(timeline) {
    Object.assign(this, { timeline, row: null, time: 0, call: null, message: null });
  }

  // Up or down, to the same moment of another lane.
  moveLane(by) {
    const { rows, playhead, from, span } = this.timeline;
    if (!this.row) this.time = playhead ?? from + span / 2;
    const place = this.row ? rows.indexOf(this.row) + by : 0;
    this.row = rows[clamp(place, 0, rows.length - 1)];
    this.call = this.message = null;
    const time = clamp(this.time, this.row.start, this.row.end);
    return { ...describeRow(this.timeline, this.row, time), time, y: this.row.middle };
  }

  // Along the lane: to the next call of a rank, or the next sample of a process.
  moveAlong(by) {
    const { row, timeline } = this;
    this.message = null;
    if (!row.began?.length) {
      const times = row.series?.times ?? [row.end];
      const next = clamp(countUpTo(times, this.time) + by, 0, times.length - 1);
      this.time = ((times[next - 1] ?? row.start) + times[next]) / 2;
      return this.moveLane(0);
    }
    const { index, inside } = row.callAt(this.time);
    const next = (this.call ?? (inside || by > 0 ? index : index + 1)) + by;
    this.call = clamp(next, 0, row.began.length - 1);
    this.time = (row.began[this.call] + row.ended[this.call]) / 2;
    return { ...describeCall(timeline, row, this.call), time: this.time, y: row.middle };
  }

  // To the next message that the lane sent or received.
  moveMessage(by) {
    const { messages, ranks } = this.timeline;
    if (!this.row) this.moveLane(0);
    const rank = ranks.indexOf(this.row);
    const seek = (i, step) => {
      for (; i >= 0 && i < messages.left.length; i += step)
        if (messages.sender[i] === rank || messages.receiver[i] === rank) return i;
    };
    const start =
      this.message === null ? countUpTo(messages.left, this.time) - (by < 0) : this.message + by;
    const message = seek(start, by) ?? seek(start - by, -by);
    if (message === undefined) return this.moveLane(0);
    Object.assign(this, { message, call: null, time: messages.left[message] });
    const y = Math.max(this.row.middle, ranks[messages.sender[message]].middle);
    return { message, lines: describeMessage(this.timeline, message), time: this.time, y };
  }
}
