"""Syncing files while they are being written: open syncs, and files that only grow."""
