"""Starting a job's ranks: the launcher for its MPI library, a private pvmd, or plain copies."""
