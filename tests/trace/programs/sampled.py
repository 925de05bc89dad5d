"""Stays until the sampler has been round twice more. Given a size, it holds that many MiB."""

import os
import sys
import time
from pathlib import Path


def stay():
    def recorded():
        return sum(it.stat().st_size for it in Path(os.environ["RVCE_TRACE"]).glob("samples.*"))

    for _ in range(2):
        size = recorded()
        while recorded() == size:
            time.sleep(0.02)


if __name__ == "__main__":
    held = b"x" * (int(sys.argv[1]) << 20) if sys.argv[1:] else b""
    stay()
