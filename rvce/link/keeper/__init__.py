"""The kept connection: a background process for each remote, which lends agents to commands."""
