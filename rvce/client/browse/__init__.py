"""Looking at the far end without fetching: its folders, its files and its jobs' metrics."""
