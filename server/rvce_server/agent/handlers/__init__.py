"""The agent's handlers, one module for each area of messages."""
