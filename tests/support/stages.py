"""A job that goes one stage further each time that a test says so."""

import contextlib

from tests.support import wait_until


class Stages:
    def __init__(self, folder):
        self._folder, self._written, self._let = folder, 0, 0

    def script(self, *stages):
        """Shell text that runs these in turn, and waits after each."""
        lines = []
        for stage in stages:
            self._written += 1
            gate = self._folder / f"go-{self._written}"
            lines += [stage, f"until [ -e {gate} ]; do sleep 0.05; done"]
        return "\n".join(lines)

    def go(self):
        self._let += 1
        (self._folder / f"go-{self._let}").touch()


def await_content(path, content):
    content = content.encode() if isinstance(content, str) else content
    wait_until(lambda: path.is_file() and path.read_bytes() == content)


def await_staged(folder, size):
    """Until some file that is on its way has so many bytes here."""

    def has_come():
        with contextlib.suppress(FileNotFoundError):
            return any(p.stat().st_size > size for p in folder.glob(".rvce/sync/in-*/stage-*/*"))

    wait_until(has_come)


def finish(process, code=0):
    """Its stderr."""
    _, err = process.communicate(timeout=120)
    assert process.returncode == code and "Traceback" not in err, err
    return err
