// What lies under the pointer, in words. Names from the job reach the page only as text.

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.top = `${event.clientY + (below ? 18 : -tip.offsetHeight - 10)}px`;
}

function underPointer(timeline, x, y) {
  if (x < timeline.left || x > timeline.left + timeline.width) return null;
  const time = timeline.time(x);
  const moment = `at ${timeText(time, timeline.span / 1000)}`;
  const message = timeline.arrows.chosen.find(
    (i) => distance(x, y, ...timeline.messageEnds(i)) < 2.5,
  );
  if (message !== undefined) return { message, lines: describeMessage(timeline, message) };
  if (y > timeline.lanesEnd) {
    const sample = timeline.usage.at(time);
    return sample && { lines: [`The job ${moment}`, describeSample(sample)] };
  }
  const row = timeline.rows.find((each) => y >= each.top && y < each.top + each.height);
  if (!row || time < row.start || time > row.end) return null;
  const found = row instanceof RankRow ? describeCall(timeline, row, time) : describeWhole(row);
  const sample = row.series?.at(time);
  found.lines.push(sample && describeSample(sample), moment);
  return found;
}

function distance(x, y, x1, y1, x2, y2) {
  const [across, down] = [x2 - x1, y2 - y1];
  const along = clamp(((x - x1) * across + (y - y1) * down) / (across ** 2 + down ** 2 || 1), 0, 1);
  return Math.hypot(x1 + along * across - x, y1 + along * down - y);
}

function describeMessage({ messages, ranks }, i) {
  return [
    `${ranks[messages.sender[i]].label} → ${ranks[messages.receiver[i]].label}`,
    `${sizeText(messages.size[i])}, tag ${messages.tag[i]}`,
    `received ${timeText(messages.arrived[i] - messages.left[i])} after it was sent`,
  ];
}

function describeCall({ ranks }, row, time) {
  if (time > row.detailEnd)
    return { lines: [row.title, "The size cap ended the detail before this."] };
  const { index, inside } = row.callAt(time);
  if (!inside) {
    const [from, to] = [row.ended[index] ?? row.start, row.began[index + 1] ?? row.detailEnd];
    return { box: [row, from, to], lines: [`compute · ${row.title}`, timeText(to - from)] };
  }
  const [from, to, waited, size] = [row.began, row.ended, row.waited, row.size].map(
    (column) => column[index],
  );
  const [peer, cause] = [row.peer, row.cause].map((column) => ranks[column[index] - 1]);
  const count = row.messages[index];
  const waiting = `, of which ${timeText(waited)} waiting${cause ? ` for ${cause.label}` : ""}`;
  const partner = count === 1 && peer ? ` with ${peer.label}, tag ${row.tag[index]}` : "";
  return {
    box: [row, from, to],
    lines: [
      `${row.names[row.call[index]]} · ${row.title}`,
      timeText(to - from) + (waited ? waiting : ""),
      (size || count) && sizeText(size) + (count > 1 ? ` in ${count} messages` : partner),
    ],
  };
}

function describeWhole(row) {
  const totals = [
    timeText(row.end - row.start),
    row.cpu !== null && `CPU time ${timeText(row.cpu * TICKS)}`,
    row.memory && `peak memory ${sizeText(row.memory)}`,
  ];
  const moved = row.process && `read ${sizeText(row.read)}, wrote ${sizeText(row.written)}`;
  return {
    box: [row, row.start, row.end],
    lines: [row.title, totals.filter(Boolean).join(", "), moved],
  };
}

function describeSample(sample) {
  return CHARTS.map(({ label, field, text }) => `${label} ${text(sample[field])}`).join(", ");
}
