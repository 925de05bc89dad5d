"""Fetching less than all: size limits, and lists of results that read no content."""
