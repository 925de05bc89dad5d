"""`rvce check`: what a description would send, and what may go wrong."""
