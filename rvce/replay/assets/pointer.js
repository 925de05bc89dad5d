// What lies under the pointer, in words. Names from the job reach the page only as text.

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.style.left = `${clamp(event.clientX + 14, 4, innerWidth - tip.offsetWidth - 20)}px`;
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.top = `${event.clientY + (below ? 18 : -tip.offsetHeight - 10)}px`;
}

// For the keyboard: at a place on a canvas, which is first scrolled into view.
function showTipOn(canvas, x, y, lines) {
  const wanted = canvas.getBoundingClientRect().top + y;
  scrollBy(0, wanted - clamp(wanted, 40, innerHeight - 40));
  const { left, top } = canvas.getBoundingClientRect();
  showTip({ clientX: left + x, clientY: top + y }, lines);
}

const isShortcut = (event) => event.ctrlKey || event.metaKey || event.altKey;

function underPointer(timeline, x, y) {
  if (x < timeline.left || x > timeline.left + timeline.width) return null;
  const time = timeline.time(x);
  const message = timeline.arrows.chosen.find(
    (i) => distance(x, y, ...timeline.messageEnds(i)) < 2.5,
  );
  if (message !== undefined) return { message, lines: describeMessage(timeline, message) };
  if (y > timeline.lanesEnd) {
    const sample = timeline.usage.at(time);
    return sample && { lines: [`The job ${momentText(timeline, time)}`, describeSample(sample)] };
  }
  const row = timeline.rows.find((each) => y >= each.top && y < each.top + each.height);
  if (!row || time < row.start || time > row.end) return null;
  return describeRow(timeline, row, time);
}

const momentText = (timeline, time) => `at ${timeText(time, timeline.span / 1000)}`;

function describeRow(timeline, row, time) {
  const found = row instanceof RankRow ? describeRank(timeline, row, time) : describeWhole(row);
  const sample = row.series?.at(time);
  found.lines.push(sample && describeSample(sample), momentText(timeline, time));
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

function describeRank(timeline, row, time) {
  if (time > row.detailEnd) {
    const why = row.cut
      ? "The size cap ended the detail before this."
      : "It made no more calls, and its end was not recorded.";
    return { box: [row, row.detailEnd, row.end], lines: [row.title, why] };
  }
  const { index, inside } = row.callAt(time);
  if (inside) return describeCall(timeline, row, index);
  const [from, to] = [row.ended[index] ?? row.start, row.began[index + 1] ?? row.detailEnd];
  const ending = to === row.end && row.fate ? `, until ${row.fate}` : "";
  return { box: [row, from, to], lines: [`compute · ${row.title}`, timeText(to - from) + ending] };
}

function describeCall({ ranks }, row, index) {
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
      row.stuck && index === row.began.length - 1 && (facts.final ? "never returned" : "under way"),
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
    lines: [row.title, row.command, row.failure, totals.filter(Boolean).join(", "), moved],
  };
}

function describeSample(sample) {
  return CHARTS.map(({ label, field, text }) => `${label} ${text(sample[field])}`).join(", ");
}
