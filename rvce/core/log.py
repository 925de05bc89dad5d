"""The debug log. Each module writes to its own `logging.getLogger(__name__)`, at DEBUG.

What the agent logs as a warning is shown to the user at once, whether or not the log is on.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from rvce.core.secrets import mask_text
from rvce.core.text import printable

_ROOTS = ("rvce", "rvce_server")
_log = logging.getLogger(__name__)
logging.getLogger("rvce_server").addHandler(logging.NullHandler())  # only an agent has a listener


class Formatter(logging.Formatter):
    """Masks what looks like a secret, and escapes what could drive a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(mask_text(super().format(record)), keep="\n")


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
