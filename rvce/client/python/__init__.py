"""Getting Python packages to a far end that cannot download them."""
