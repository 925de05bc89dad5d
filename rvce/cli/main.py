"""The `rvce` command: turns errors into messages and exit codes.

It imports next to nothing until it can catch a Ctrl-C.
"""

from __future__ import annotations

import gc
import io
import os
import sys


def main() -> None:
    gc.set_threshold(100_000)  # a large tree is millions of objects, none of them garbage
    try:
        _prepare_streams()
        _run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares a last collection, which would only delay the exit


def _prepare_streams() -> None:
    """A stream that was closed, as by `>&-`, becomes the null device, under its own number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _run() -> None:
    from rvce.cli.app import build_app
    from rvce.client.observer import say
    from rvce.core.errors import RvceError
    from rvce.core.storage import durable

    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="rvce")
    except (RvceError, OSError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not durable.is_out_of_threads(error):
            raise
        failure = durable.explained(error)
        say(str(failure))
        sys.exit(failure.exit_code)
