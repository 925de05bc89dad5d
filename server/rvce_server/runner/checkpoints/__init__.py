"""Jobs that save their work on a signal, and are queued again to carry on with it."""
