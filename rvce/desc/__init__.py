"""Text in, a checked and frozen description out. Private."""
