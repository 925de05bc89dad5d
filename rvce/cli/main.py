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
    from rvce.client.observer import say
    from rvce.core.errors import RvceError
    from rvce.core.storage import durable

    try:
        _dispatch(sys.argv[1:])
    except (RvceError, OSError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not durable.is_out_of_threads(error):
            raise
        failure = durable.explained(error)
        say(str(failure))
        sys.exit(failure.exit_code)


def _dispatch(words: list[str]) -> None:
    """`rvce run [FILE]`, which follows every edit, has nothing to parse, and so loads no parser."""
    import contextlib
    from pathlib import Path

    from rvce.client.folder import DEFAULT_FILE, description_file

    file, is_plain = words[1] if len(words) == 2 else DEFAULT_FILE, False
    if words in (["run"], ["run", file]) and file[:1].isalnum():
        with contextlib.suppress(FileNotFoundError):  # the current folder has been removed
            is_plain = os.access(description_file(Path(file)), os.R_OK)
    if is_plain:
        from rvce.cli.outcomes import Reporter
        from rvce.cli.pipes import until_pipe_closes
        from rvce.client.run.plan import RunOptions
        from rvce.link import log_files

        log_files.to_file()
        with until_pipe_closes(), Reporter(as_json=False) as report:
            report.run(Path(file), RunOptions())
    else:
        from rvce.cli.app import build_app

        build_app(words[0] if words else None)(prog_name="rvce")
