"""The HTTP API and the dashboard. Only `tokens` may be imported without the `ui` extra."""
