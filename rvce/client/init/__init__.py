"""`rvce init`: a description that fits a folder."""
