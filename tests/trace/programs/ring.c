/* usage: ring LAPS SLOW-RANK ENDING. A token goes round; then the ranks finish, crash or hang. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, token = 0, seen;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int lap = atoi(argv[1]); lap--;) {
        if (rank == atoi(argv[2])) usleep(100000);
        MPI_Sendrecv(&token, 1, MPI_INT, (rank + 1) % size, 0, &seen, 1, MPI_INT,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(argv[3], "crash") && rank == 1) raise(SIGKILL);
    if (strcmp(argv[3], "finish"))
        MPI_Recv(&seen, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
