"""Forwarded ports. Their code is a part of its own, which travels when `HANDLERS` is first read."""

from __future__ import annotations

from rvce_server.agent.context import Handlers


def __getattr__(name: str) -> Handlers:
    if name != "HANDLERS":
        raise AttributeError(name)
    from rvce_server.ports.serve import HANDLERS

    return HANDLERS
