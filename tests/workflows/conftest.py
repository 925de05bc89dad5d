from tests.history.conftest import p  # noqa: F401
from tests.jobs.conftest import local, scheduler, site  # noqa: F401
