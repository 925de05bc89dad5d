"""TORQUE, OpenPBS, and the `qsub` that comes with Slurm."""
