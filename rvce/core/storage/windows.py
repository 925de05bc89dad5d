"""What Windows knows of a process."""

from __future__ import annotations

import ctypes
import sys

_QUERY_AND_WAIT = 0x1000 | 0x100000
_STILL_RUNNING = 0x102


def start_time(pid: int) -> str | None:
    """When the process was created. None if it has ended, or is somebody else's."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.OpenProcess.restype = ctypes.c_void_p
        if handle := ctypes.c_void_p(kernel.OpenProcess(_QUERY_AND_WAIT, False, pid)):
            times = [ctypes.c_uint64() for _ in range(4)]
            kernel.GetProcessTimes(handle, *map(ctypes.byref, times))
            is_running = kernel.WaitForSingleObject(handle, 0) == _STILL_RUNNING
            kernel.CloseHandle(handle)
            return str(times[0].value) if is_running else None
    return None
