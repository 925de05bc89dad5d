"""Debian's Chromium, headless. Import the fixtures `browser` and `page` where they are needed."""

import contextlib
import os
import tempfile
from urllib.parse import urlsplit

import pytest

from tests.support import need


@contextlib.contextmanager
def chromium():
    """It can resolve no name, so nothing that it does leaves this machine."""
    from playwright.sync_api import sync_playwright

    program = need("chromium")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        env = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")} | {"HOME": home}
        flags.append("--no-proxy-server")
        launched = playwright.chromium.launch(executable_path=program, args=flags, env=env)
        try:
            yield launched
        finally:
            launched.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A fresh tab. The test fails if a script raises, or if it asks for anything from outside."""
    faults = []

    def check(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1", "localhost"):
            faults.append(f"asked for {request.url}")

    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(60_000)
    tab = context.new_page()
    tab.on("pageerror", lambda error: faults.append(error.stack or str(error)))
    tab.on("request", check)
    yield tab
    context.close()
    assert faults == []
