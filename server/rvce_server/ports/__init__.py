"""The far half of forwarded ports: a relay beside the program, and the agent's way to it."""
