"""The daemon that grants resources, its policy, and the ways to reach both daemons."""
