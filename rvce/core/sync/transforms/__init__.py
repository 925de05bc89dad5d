"""Reversible transforms for data that is not text, and the choice of a base for a new file."""
