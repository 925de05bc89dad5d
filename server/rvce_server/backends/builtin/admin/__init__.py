"""Showing, starting and stopping the builtin queue's daemons."""
