"""The debug log. Each module writes to its own `logging.getLogger(__name__)`, at DEBUG."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterator

from rvce.core import VERSION
from rvce.core.errors import UsageError
from rvce.core.secrets import mask_text
from rvce.core.storage import durable
from rvce.core.text import printable

_ROOTS = ("rvce", "rvce_server")
_log = logging.getLogger(__name__)

#: Where this process writes the log. A sync leaves these out, or each would cause another.
files: set[bytes] = set()


class Formatter(logging.Formatter):
    """Masks what looks like a secret, and escapes what could drive a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(mask_text(super().format(record)), keep="\n")


class _Writer(logging.StreamHandler):  # type: ignore[type-arg]  # generic only from Python 3.11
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
        files.add(os.path.realpath(os.fsencode(name)))
        handler = _Writer(stream)
        handler.setFormatter(Formatter("%(asctime)s [%(process)d] %(name)s: %(message)s"))
        add_handler(handler)


def add_handler(handler: logging.Handler) -> None:
    for logger in map(logging.getLogger, _ROOTS):
        if not logger.isEnabledFor(logging.DEBUG):  # a program's own handlers did not ask for it
            logger.setLevel(logging.DEBUG)
            logger.propagate = False
        logger.addHandler(handler)


@contextlib.contextmanager
def suppressed(doing: str, *errors: type[BaseException]) -> Iterator[None]:
    """`contextlib.suppress` for a failure that is survived, but may explain a later fault."""
    try:
        yield
    except errors as error:
        _log.debug("ignored while %s: %s: %s", doing, type(error).__name__, error)


@functools.cache
def to_file() -> None:
    """Start the debug log in the file that `RVCE_LOG` names, if it is set."""
    try:
        start(to_stderr=False, path=os.path.expanduser(os.environ.get("RVCE_LOG", "")))
    except OSError as error:
        raise UsageError(f"RVCE_LOG: {durable.file_error(error)}") from None
    logging.getLogger("rvce").debug("rvce %s, Python %s, %s", VERSION, sys.version, sys.platform)
