import pytest

from tests.support.box import Box
from tests.support.web import Ui


@pytest.fixture(scope="module")
def site():
    """A project with room for many jobs, shared by a module's tests."""
    box = Box()
    box.describe("[remote]\nhost = local\n[params]\nword = hi\n[run]\necho $word\n")
    box.write("queues.yaml", "resources: {cpus: 8}\nqueues: {main: {default: true}, spare: {}}\n")
    try:
        box.rvce("queue", "apply", "queues.yaml")
        yield box
    finally:
        box.close()


@pytest.fixture(scope="module")
def ui(site):
    with Ui(site) as started:
        yield started
