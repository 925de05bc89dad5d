"""What both ends run: standard library only, Python 3.9 or newer. Private."""
