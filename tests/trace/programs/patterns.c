/* usage: patterns PATTERN [FAULT]. Rank 2 is slow or, given a fault, rank 1 has it half way.
 * While rank 1 vanishes, rank 0 is busy. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) (!strcmp(argv[1], name))
static char out[1 << 17], in[1 << 17];

static int overflow(volatile char *above) {
    volatile char here[4096] = {*above};
    return overflow(here) + here[1];
}

int main(int argc, char **argv) {
    int rank, size, found;
    MPI_Request r[2];
    void *base;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    if (IS("fence")) MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &window);
    for (int lap = 0; lap < 8; lap++) {
        usleep(rank == 2 && argc < 3 ? 50000 : 3000);
        if (rank == 1 && lap == 4 && argc > 2) {
            if (!strcmp(argv[2], "segfault")) *(volatile int *)8 = 0;
            if (!strcmp(argv[2], "overflow")) overflow(out);
            if (!strcmp(argv[2], "abort")) MPI_Abort(WORLD, 3);
            if (!strcmp(argv[2], "exit")) exit(3);
            if (!strcmp(argv[2], "vanish")) usleep(200000), _exit(3);
            pause();
        }
        if (rank == 0 && lap == 4 && argc > 2 && !strcmp(argv[2], "vanish")) pause();
        if (IS("iallreduce")) {
            MPI_Iallreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD, r);
            MPI_Wait(r, MPI_STATUS_IGNORE);
        } else if (IS("fence")) {
            MPI_Win_fence(0, window);
        } else if (IS("large")) { /* too large to leave before it is received */
            MPI_Isend(out, sizeof out, MPI_CHAR, next, 0, WORLD, r);
            MPI_Irecv(in, sizeof in, MPI_CHAR, before, 0, WORLD, r + 1);
            MPI_Wait(r, MPI_STATUS_IGNORE);
            MPI_Wait(r + 1, MPI_STATUS_IGNORE);
        } else {
            MPI_Send(out, 8, MPI_CHAR, next, 0, WORLD);
            if (IS("probe")) MPI_Probe(before, 0, WORLD, MPI_STATUS_IGNORE);
            for (found = !IS("iprobe"); !found; usleep(500))
                MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
            MPI_Recv(in, 8, MPI_CHAR, before, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
    if (IS("fence")) MPI_Win_free(&window);
    return MPI_Finalize();
}
