"""Jobs that were submitted together: creating them all, and the one build that they share."""
