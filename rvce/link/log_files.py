"""Where the near end writes the debug log."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from typing import TextIO

from rvce.core import VERSION
from rvce.core.errors import UsageError
from rvce.core.log import Formatter, add_handler
from rvce.core.storage import durable

#: Where this process writes the log. A sync leaves these out, or each would cause another.
files: set[bytes] = set()


class _Writer(logging.StreamHandler[TextIO]):
    """Writes the log to a stream, and gives up with one warning if that fails."""

    def handleError(self, record: logging.LogRecord) -> None:
        self.setLevel(logging.CRITICAL)
        with contextlib.suppress(OSError):
            print(f"rvce: warning: the debug log stops here: {sys.exc_info()[1]}", file=sys.stderr)


def start(to_stderr: bool, path: str | None) -> None:
    """Write the log to stderr, add it to a file, or both. A new file is for this user alone."""
    streams = {"/dev/stderr": sys.stderr} if to_stderr else {}
    if path:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        streams[path] = os.fdopen(descriptor, "a", encoding="utf-8")
    for name, stream in streams.items():
        files.add(os.path.realpath(os.fsencode(name)).replace(os.sep.encode(), b"/"))
        handler = _Writer(stream)
        handler.setFormatter(Formatter("%(asctime)s [%(process)d] %(name)s: %(message)s"))
        add_handler(handler)


@functools.cache
def to_file() -> None:
    """Start the debug log in the file that `RVCE_LOG` names, if it is set."""
    try:
        start(to_stderr=False, path=os.path.expanduser(os.environ.get("RVCE_LOG", "")))
    except OSError as error:
        raise UsageError(f"RVCE_LOG: {durable.file_error(error)}") from None
    logging.getLogger("rvce").debug("rvce %s, Python %s, %s", VERSION, sys.version, sys.platform)
