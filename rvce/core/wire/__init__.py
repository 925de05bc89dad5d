"""Frames, messages, compression and flow control."""
