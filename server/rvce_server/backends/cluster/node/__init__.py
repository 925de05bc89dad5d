"""What runs inside an allocation, on a compute node."""
