"""What both ends run: standard library only, Python 3.9 or newer. Private."""

VERSION = "1.1.0"
