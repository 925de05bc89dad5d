"""The job folders, which are the truth about every job. docs/job-folder.md has the format."""
