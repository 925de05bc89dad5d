"""The commands and their rendering; no logic. Private."""
