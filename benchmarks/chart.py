"""Draw the race as an SVG: `python -m benchmarks.chart RESULTS.json > docs/images/race.svg`."""

import json
import math
import sys
from html import escape
from pathlib import Path

COLOURS = {"rvce": "#1a7f64", "tuned": "#9aa4b2"}
LABELS, PANEL, ROW, TOP = 230, 350, 34, 62


def size(count):
    for unit, scale in (("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count} B"


def text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y}" {more}>{escape(words)}</text>'


def panel(results, left, key, title, length, label):
    yield text(left, TOP - 12, title, 'font-weight="bold"')
    for row, by_peer in enumerate(results.values()):
        for place, (peer, colour) in enumerate(COLOURS.items()):
            value, y = by_peer[peer][key], TOP + row * ROW + place * 14
            width = max(1, length(value) * (PANEL - 80))
            yield f'<rect x="{left}" y="{y}" width="{width:.0f}" height="12" fill="{colour}"/>'
            yield text(left + width + 5, y + 10, label(value), 'font-size="11"')


def chart(results):
    width, height = LABELS + 2 * PANEL, TOP + ROW * len(results)
    slowest = max(by_peer[peer]["seconds"] for by_peer in results.values() for peer in COLOURS)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
    yield f' width="{width}" font-family="sans-serif" font-size="13" fill="#1f2933">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    for x, peer, name in ((LABELS, "rvce", "rvce"), (LABELS + 70, "tuned", "tuned rsync + ssh")):
        yield f'<rect x="{x}" y="10" width="12" height="12" fill="{COLOURS[peer]}"/>'
        yield text(x + 17, 21, name)
    for row, lap in enumerate(results):
        yield text(LABELS - 10, TOP + row * ROW + 18, lap, 'text-anchor="end"')
    yield from panel(results, LABELS, "seconds", "Time", lambda s: s / slowest, "{:.1f} s".format)
    title = "Bytes on the link (log scale from 100 B)"
    yield from panel(
        results, LABELS + PANEL, "bytes", title, lambda b: math.log10(b / 100) / 7, size
    )
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(chart(json.loads(Path(sys.argv[1]).read_text()))))
