"""Making a job of a user's batch script."""
