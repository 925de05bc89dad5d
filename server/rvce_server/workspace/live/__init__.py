"""Sending a job's results while it runs."""
