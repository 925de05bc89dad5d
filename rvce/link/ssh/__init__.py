"""The two SSH transports: paramiko, and the system's ssh."""
