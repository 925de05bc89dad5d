"""What can be done with jobs, whatever their back end."""
