"""`rvce watch`: noticing edits, and syncing or running on each."""
