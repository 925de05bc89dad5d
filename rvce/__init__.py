"""rvce: a remote job runner for slow, unreliable links."""

__version__ = "1.0.0"
