"""What a project's folder remembers: its runs, its jobs, their files and their results."""
