"""The requests and replies of each area. Both ends run the same version, so they may change."""
