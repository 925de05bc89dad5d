"""The replay page, driven in Chromium."""

import struct

import pytest
from playwright.sync_api import expect

from rvce.core.model import trace
from rvce.core.model.trace import ProcessRecord
from rvce.replay.analysis import analyse
from rvce.replay.page import render
from tests.support.browser import browser, page  # noqa: F401
from tests.support.traces import EPOCH, job, ping_pong

COLOUR_AT = """([x, y]) => {
  const pixel = document.getElementById("base").getContext("2d").getImageData(x, y, 1, 1).data;
  const hex = "#" + [...pixel.slice(0, 3)].map((v) => v.toString(16).padStart(2, "0")).join("");
  return ["compute", "communicate", "wait"].find((name) => colour(name) === hex);
}"""


class View:
    def __init__(self, tab, folder):
        self.tab, self._file = tab, folder / "replay.html"

    def open(self, found):
        self._file.write_text(render(analyse(found)))
        self.tab.goto(self._file.as_uri())
        self.tab.wait_for_selector("body[data-ready]")
        self.length = found.overview.spans[1].ended - EPOCH

    def point(self, milliseconds, row):
        """Where a moment of a lane is on the canvas, while the whole run is in view."""
        width = self.tab.locator("#base").bounding_box()["width"] - 76 - 116
        return {"x": 76 + width * milliseconds / 1000 / self.length, "y": 44 + 50 * row}

    def hover(self, place, target="#overlay"):
        self.tab.locator(target).hover(position=place)
        return self.tab.locator("#tip")

    def shows(self, selector, words):
        expect(self.tab.locator(selector)).to_contain_text(words, timeout=60_000)


@pytest.fixture
def view(page, tmp_path):  # noqa: F811
    return View(page, tmp_path)


def sampled(name, pid, *rows):
    planes, blob = trace.to_planes(b"".join(struct.pack("=5q", *row) for row in rows), trace.SAMPLE)
    return ProcessRecord("n1", pid, name, EPOCH, EPOCH + 1, 0.5, 64 << 20, planes=planes, blob=blob)


def test_lanes_are_coloured_by_what_each_rank_was_doing(view):
    view.open(job(ping_pong(2), 20))
    places = [view.point(*place) for place in ((2, 0), (2, 1), (6.6, 0))]
    colours = [view.tab.evaluate(COLOUR_AT, [place["x"], place["y"] - 8]) for place in places]
    assert colours == ["compute", "wait", "communicate"]
    view.shows("#findings", "The others wait for rank 0")


def test_hovering_tells_of_calls_messages_and_the_matrix(view):
    view.open(job(ping_pong(2), 20))
    tip = view.hover(view.point(2, 1))
    expect(tip).to_contain_text("MPI_Recv · rank 1")
    expect(tip).to_contain_text("6 ms, of which 5 ms waiting for rank 0")
    expect(view.hover(view.point(5.5, 0.54))).to_contain_text("rank 0 → rank 1\n1 KiB, tag 0")
    expect(view.hover({"x": 220, "y": 80}, "#matrix")).to_contain_text("2 messages, 2 KiB")


def test_play_advances_pause_holds_and_scrub_seeks(view):
    view.open(job(ping_pong(2), 20))
    scrub = view.tab.locator("#scrub")
    view.tab.get_by_role("button", name="Play").click()
    view.tab.wait_for_function("() => document.getElementById('scrub').value > 0.01")
    view.tab.get_by_role("button", name="Pause").click()
    frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
    view.tab.evaluate(frames)
    paused = scrub.input_value()
    view.tab.evaluate(frames)
    assert scrub.input_value() == paused
    scrub.fill("0.75")
    view.shows("#clock", "15.0 ms / 20 ms")


def test_zooming_in_on_a_crowd_brings_its_arrows(view):
    view.open(job(ping_pong(1000), 10_000))
    view.shows("#arrow-note", "2,000 messages in view: zoom in")
    for _ in range(2):
        view.tab.get_by_role("button", name="Zoom in").click()
    view.shows("#clock", "2.5 s of 10 s")
    expect(view.tab.locator("#arrow-note")).to_have_text("500 messages in view")
    view.hover(view.point(5000, 0))
    view.tab.mouse.wheel(0, 3000)
    view.shows("#arrow-note", "2,000 messages")


def test_dragging_pans(view):
    view.open(job(ping_pong(2), 20))
    view.tab.keyboard.press("+")
    view.shows("#clock", "10 ms of 20 ms")
    view.hover(view.point(18, 0))
    view.tab.mouse.down()
    view.hover(view.point(0.1, 0))
    view.tab.mouse.up()
    expect(view.tab.locator("#scrub")).to_have_value("0.5")


def test_processes_have_lanes_and_charts(view):
    busy = sampled("a", 7, (500, 500, 65536, 0, 0), (500, 0, 0, 0, 1024))
    view.open(job([], 1000, processes=[busy]))
    expect(view.hover(view.point(250, 0))).to_contain_text("CPUs 1.0, memory 64 MiB")
    expect(view.hover(view.point(750, 1.5))).to_contain_text("CPUs 0.0, memory 64 MiB, I/O 2 MiB/s")
    expect(view.tab.locator("#matrix-panel")).to_be_hidden()


def test_names_stay_text(view):
    name = '</script><img src=x onerror="throw 1"> $title'
    view.open(job([], 1000, name=name, warnings=(name,)))
    expect(view.tab.locator("h1")).to_have_text(name)
    assert view.tab.title().startswith(name)
    assert view.tab.locator("img").count() == 0
    view.shows("#phases", "queue")
