"""Turning on the debug log at the near end, for a command or a program that uses the API."""

import functools
import logging
import os
import sys

from rvce.core import VERSION, log
from rvce.core.errors import UsageError
from rvce.core.storage import durable


@functools.cache
def to_file() -> None:
    """Start the debug log in the file that `RVCE_LOG` names, if it is set."""
    try:
        log.start(to_stderr=False, path=os.path.expanduser(os.environ.get("RVCE_LOG", "")))
    except OSError as error:
        raise UsageError(f"RVCE_LOG: {durable.file_error(error)}") from None
    logging.getLogger("rvce").debug("rvce %s, Python %s, %s", VERSION, sys.version, sys.platform)
