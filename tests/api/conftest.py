import os
from unittest import mock

import pytest


@pytest.fixture
def here(box, monkeypatch):
    """This process, as the user of the box."""
    monkeypatch.chdir(box.work)
    monkeypatch.setattr("tempfile.tempdir", box.env["TMPDIR"])
    with mock.patch.dict(os.environ, box.env, clear=True):
        yield box
