"""A chain in its workspace: taking it in, and telling its jobs' results apart."""
