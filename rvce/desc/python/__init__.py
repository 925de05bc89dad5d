"""`[python]`: the section, and the requirements files and projects that it names."""
