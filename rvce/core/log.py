"""The debug log. Each module writes to its own `logging.getLogger(__name__)`, at DEBUG."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def suppressed(doing: str, *errors: type[BaseException]) -> Iterator[None]:
    """`contextlib.suppress` for a failure that is survived, but may explain a later fault."""
    try:
        yield
    except errors as error:
        _log.debug("ignored while %s: %s: %s", doing, type(error).__name__, error)
