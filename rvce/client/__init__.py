"""The run cycle and job control. `rvce` exports the public part."""
