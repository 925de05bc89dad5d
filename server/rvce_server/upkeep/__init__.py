"""Looking after a server: its daemons, its disk, and its records. It travels on first use."""
