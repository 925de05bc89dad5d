"""Starting a job's ranks: its MPI library's mpiexec, a private pvmd, or plain copies."""
