"""The far end's own folder."""

from __future__ import annotations

import os
from pathlib import Path


def rvce_home() -> Path:
    """Where agents and job folders live."""
    return Path(os.environ.get("RVCE_HOME") or "~/.rvce").expanduser().absolute()
