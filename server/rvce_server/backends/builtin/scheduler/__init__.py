"""The builtin queue: a scheduler that grants resources, and a launcher that starts runners."""
