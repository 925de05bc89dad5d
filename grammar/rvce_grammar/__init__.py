"""The grammar of description files, as package data."""
