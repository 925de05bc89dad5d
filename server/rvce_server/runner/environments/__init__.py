"""The Python environments of jobs that have `[python]`.

A job runs in a virtual environment of its own (`overlay`), which holds little but pointers: to a
shared one that never changes (`shared`), and to the job's own code (`projects`).
"""
