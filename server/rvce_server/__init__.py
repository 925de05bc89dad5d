"""The far end of rvce: standard library only, Python 3.9 or newer. Private."""
