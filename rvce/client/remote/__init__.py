"""Requests to the far end, over a session that outlasts cuts."""
