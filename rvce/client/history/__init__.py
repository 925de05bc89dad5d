"""What made a result: `checkout`, `diff` and `compare`, from the folder's own records."""
