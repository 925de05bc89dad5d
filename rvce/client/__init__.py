"""Runs and job control. `rvce` exports the public part."""
