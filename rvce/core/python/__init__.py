"""What both ends know of `[python]`: its recipe, and how that is put to pip."""
