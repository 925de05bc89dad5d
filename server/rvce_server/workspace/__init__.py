"""A project's folder at the far end, the leases that jobs have on it, and their results."""
