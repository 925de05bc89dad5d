"""`[metrics]`: the figures that a job prints or reports, and their history."""
