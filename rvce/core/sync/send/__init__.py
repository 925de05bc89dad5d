"""The sender's half of a sync."""
