"""Which of a project's files are sent: its rules, what git says of them, and their order."""
