"""Listing, reading and controlling jobs. A plain run needs none of it."""
