"""Forwarded ports, as the commands tell of them."""

from __future__ import annotations

from rvce.client.observer import Observer
from rvce.client.run.protocol import Companion


def while_following(ports: tuple[tuple[int, int], ...], observer: Observer) -> Companion:
    raise NotImplementedError
