"""Recording what a job does. Nothing here may fail the job: a problem becomes a warning."""
