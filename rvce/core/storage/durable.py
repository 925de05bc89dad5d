"""The one way to write so that a crash leaves the old state or the new, and nothing else.

Only rename, link and mkdir are relied on, because they are atomic on NFS and Lustre too.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import shutil
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path

from rvce.core.errors import DiskFullError, FileError, RvceError
from rvce.core.text import printable

BINARY = getattr(os, "O_BINARY", 0)
TOO_MANY = "The account has as many processes as it may (`ulimit -u`): end some, and try again."


def private_folder(path: Path) -> Path:
    """Make `path`, and any missing parents, for their owner alone."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_file(path: Path, data: bytes, *, flush: bool = True) -> None:
    """Replace `path` atomically. Without `flush` it outlasts a crash but not a power cut."""
    with _draft(path, data, flush) as draft:
        os.replace(draft, path)
    if flush:
        flush_folder(path.parent)


def create_file(path: Path, data: bytes, *, flush: bool = True) -> bool:
    """Create `path` whole, unless it exists. Of several rivals exactly one gets True."""
    with _draft(path, data, flush) as draft:
        try:
            os.link(draft, path)
        except FileExistsError:
            # NFS reports a repeated link as a failure even though the first one worked.
            if draft.stat().st_nlink != 2:
                return False
    if flush:
        flush_folder(path.parent)
    return True


def flush_folder(path: Path) -> None:
    # Windows cannot open a folder, and some network filesystems refuse to flush one.
    with contextlib.suppress(OSError):
        flush_file(path)


def flush_file(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_filesystem(folder: Path) -> bool:
    """Flush everything on the filesystem that holds `folder`, if this system can."""
    try:
        import ctypes

        syncfs = ctypes.CDLL(None).syncfs
    except (ImportError, OSError, AttributeError, TypeError):
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return bool(syncfs(descriptor) == 0)
    finally:
        os.close(descriptor)


def names_in(folder: Path | str) -> list[str]:
    """What a folder holds, which is nothing if it has yet to be made."""
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def keep_newest(files: Iterable[Path], count: int) -> None:
    found = list(files)
    with contextlib.suppress(FileNotFoundError):  # another process is tidying too
        for old in sorted(found, key=os.path.getmtime)[:-count] if len(found) > count else ():
            old.unlink()


def remove_tree(folder: Path) -> None:
    """Remove a folder, if it is there, even if it holds read-only ones."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        os.chmod(folder, 0o700)
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def write_and_close(descriptor: int, data: bytes, path: Path, flush: bool) -> None:
    """An error names `path`, which the system's own would not."""
    try:
        try:
            write_all(descriptor, data)
            if flush:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)  # which is when NFS reports a full disk
    except OSError as error:
        error.filename = str(path)
        raise


def is_full(error: BaseException) -> bool:
    """Whether a disk or a quota had no room, for bytes or for another file."""
    full = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return isinstance(error, DiskFullError) or getattr(error, "errno", None) in full


@contextlib.contextmanager
def if_there_is_room() -> Iterator[None]:
    """For a write that a command can do without, so that it still works on a full disk."""
    try:
        yield
    except (OSError, DiskFullError) as error:
        if not is_full(error):
            raise
        logging.getLogger(__name__).debug("going on without: %s", error)


def file_error(error: OSError, path: str | bytes | Path | None = None) -> FileError:
    """Say which file on which host failed, and how."""
    name = path or error.filename
    what = printable(os.fsdecode(name)) if name and not isinstance(name, int) else ""
    host = socket.gethostname()
    if is_full(error):
        full = DiskFullError(
            f"no room for {what or 'a file'} on {host}: {error.strerror}. Make room and try again; "
            "`rvce resume` carries on a run."
        )
        full.needed = 0
        return full
    where = f"{what} on {host}" if what else host
    if error.errno == errno.EAGAIN:
        return FileError(f"{host} cannot start another process. {TOO_MANY}")
    return FileError(f"{where}: {error.strerror or error}")


def explained(error: Exception, where: str = "rvce", folder: object = "") -> RvceError:
    """Any error as one to show. An unexpected one is a fault in `where`, and is logged in full.

    The system names no file when a write fails, so a full disk is then blamed on `folder`.
    """
    if isinstance(error, RvceError):
        return error
    if isinstance(error, OSError):
        unnamed = is_full(error) and not isinstance(error.filename, (str, bytes, Path))
        return file_error(error, f"a file under {folder or os.getcwd()}" if unnamed else None)
    if is_out_of_threads(error):
        return RvceError(f"{socket.gethostname()} cannot start another thread. {TOO_MANY}")
    logging.getLogger(__name__).debug("a fault in %s", where, exc_info=error)
    return RvceError(f"a fault in {where}: {error!r}. Please report it.")


def is_out_of_threads(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and "start new thread" in str(error)


@contextlib.contextmanager
def _draft(path: Path, data: bytes, flush: bool) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o600)
    try:
        write_and_close(descriptor, data, path, flush)
        yield draft
    finally:
        draft.unlink(missing_ok=True)
