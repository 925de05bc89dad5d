"""The builtin back end: a queue for one machine."""
