"""Further SSH connections for a long transfer on a link that loses packets."""
