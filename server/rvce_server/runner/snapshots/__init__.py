"""A job's own copy of the workspace, in `.rvce/runs/<id>`."""
