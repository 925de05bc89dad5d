/* Heat spreading through a square plate, with one strip of rows on each rank.
 * A band of the plate reacts and gives off heat, which costs more to compute: `rvce trace` shows
 * it.
 *
 * usage: plate SIZE STEPS
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "rvce_platform.h"

enum { UP, DOWN, REPORT_EVERY = 10 };

static void swap_edges(double *strip, int rows, int size, int above, int below) {
    MPI_Request requests[4];
    MPI_Irecv(strip, size, MPI_DOUBLE, above, DOWN, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(strip + (rows + 1) * size, size, MPI_DOUBLE, below, UP, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(strip + size, size, MPI_DOUBLE, above, UP, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(strip + rows * size, size, MPI_DOUBLE, below, DOWN, MPI_COMM_WORLD, &requests[3]);
    MPI_Status statuses[4];
    MPI_Waitall(4, requests, statuses);
}

/* One time step of the strip that begins at row `first`. Returns its hottest point. */
static double advance(const double *old, double *new, int first, int rows, int size) {
    double hottest = 0;
    for (int row = 1; row <= rows; row++) {
        double place = (first + row - 0.5) / size;
        int reacts = place > 0.5 && place < 0.66;
        for (int at = row * size + 1; at < (row + 1) * size - 1; at++) {
            double t =
                0.2 * (old[at] + old[at - 1] + old[at + 1] + old[at - size] + old[at + size]);
            new[at] = reacts ? t + exp(-pow(t / 100, 1.5)) : t;
            if (new[at] > hottest) hottest = new[at];
        }
    }
    return hottest;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int size = argc == 3 ? atoi(argv[1]) : 0, steps = argc == 3 ? atoi(argv[2]) : 0;
    if (size < ranks || steps < 1) {
        if (rank == 0)
            fprintf(stderr, "usage: plate SIZE STEPS, with a row or more for each rank\n");
        MPI_Finalize();
        return 2;
    }
    int first = rank * size / ranks, rows = (rank + 1) * size / ranks - first;
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL,
        below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    double *old = calloc((size_t)(rows + 2) * size, sizeof *old);
    double *new = calloc((size_t)(rows + 2) * size, sizeof *new);
    if (!old || !new) MPI_Abort(MPI_COMM_WORLD, 1);

    if (rank == 0) {
        printf("# %d ranks of %s on %s %s\n", ranks, RVCE_PARALLEL, RVCE_OS, RVCE_ARCH);
        printf("step,hottest\n");
    }
    for (int step = 1; step <= steps; step++) {
        swap_edges(old, rows, size, above, below);
        double hottest = advance(old, new, first, rows, size), *spare = old;
        old = new, new = spare;
        if (step % REPORT_EVERY == 0) {
            MPI_Allreduce(MPI_IN_PLACE, &hottest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
            if (rank == 0) printf("%d,%.4f\n", step, hottest);
        }
    }
    free(old);
    free(new);
    MPI_Finalize();
    return 0;
}
