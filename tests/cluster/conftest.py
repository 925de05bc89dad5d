import contextlib
import textwrap
import time
from dataclasses import replace

import pytest

from rvce_server.backends.cluster.poll_cache import PollCache
from tests.support import cluster, wait_until
from tests.support.site import Site


class ClusterSite(Site):
    """`remote` holds further settings for `[remote]`."""

    def __init__(self, box, scheduler, backend):
        self.scheduler, self.remote = scheduler, {"poll": "1s"}
        super().__init__(box, backend)

    def describe(self, text):
        settings = "".join(f"{key} = {value}\n" for key, value in self.remote.items())
        super().describe(settings + textwrap.dedent(text))

    def reaches(self, id, state, reason=""):
        def look():
            job = self.job(id)
            if job["state"] == state and reason in (job["reason"] or ""):
                return job
            assert job["state"] not in ("success", "failed", "cancelled", "timeout"), job
            return time.sleep(0.2)

        return wait_until(look)

    def let_time_pass(self, seconds):
        """Age the doubts on record, in place of waiting out their grace."""
        cache = PollCache(self.box.home / ".rvce", self.backend)
        with cache.lock():
            listing = cache.read()
            assert listing.doubts
            doubts = {key: at - seconds for key, at in listing.doubts.items()}
            cache.write(replace(listing, doubts=doubts))

    def appears(self, name):
        """Wait for a file in the workspace, with no rvce command running."""
        path = self.workspace / name
        return wait_until(path.read_text)


@pytest.fixture(scope="module")
def sandbox():
    with cluster.start("slurm") as sandbox:
        yield sandbox


@pytest.fixture
def site(request, box):
    """On Slurm, unless the test is parametrized with other names from `cluster.CLUSTERS`."""
    name = getattr(request, "param", "slurm")
    with contextlib.ExitStack() as stack:
        if name == "slurm":
            scheduler = request.getfixturevalue("sandbox")
        else:
            scheduler = stack.enter_context(cluster.start(name))
        yield ClusterSite(box, scheduler, stack.enter_context(cluster.joined(box, scheduler)))
