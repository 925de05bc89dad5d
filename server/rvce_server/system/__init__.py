"""What the operating system provides: processes, the login shell, and this agent's files."""
