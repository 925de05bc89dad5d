"""From settings to a byte stream with a running agent at its far end."""
