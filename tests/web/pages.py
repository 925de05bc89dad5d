"""What the dashboard's browser tests share. Each of them runs on both back ends."""

import pytest
from playwright.sync_api import expect

expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module", params=["builtin", "slurm"])
def backend(request):
    return request.param


@pytest.fixture
def tab(page, ui):
    """Signed in. It agrees to stop jobs. Any other dialog, or a refused resource, is a fault."""
    faults = []

    def answer(dialog):
        if dialog.type != "confirm":
            faults.append(dialog.message)
        dialog.accept()

    page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
    page.on("dialog", answer)
    page.goto(ui.link)
    expect(page.locator("#link")).to_have_text("link up")
    yield page
    assert faults == []


def row(tab, id):
    return tab.locator(f"tr[data-job='{id}']")


def visit(tab, place):
    tab.evaluate("place => location.hash = `#/${place}`", place)


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def gate(site, name):
    """Shell text that waits, and the file that lets it go on."""
    path = site.root / f"go-{name}"
    return f"until [ -e {path} ]; do sleep 0.1; done", path
