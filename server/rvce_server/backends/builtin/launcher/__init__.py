"""The daemon that offers one account's jobs to the scheduler, and starts their runners."""
