"""The far end of forwarded ports."""
