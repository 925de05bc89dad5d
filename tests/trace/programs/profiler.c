/* A user's own PMPI library. */
#include <mpi.h>
#include <stdio.h>

int MPI_Barrier(MPI_Comm comm) {
    puts("profiled");
    return PMPI_Barrier(comm);
}
