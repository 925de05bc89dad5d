/* Known traffic on three ranks. Each tag is one way to send, and its messages have 8 * tag bytes
 * unless a comment says otherwise. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static double out[64], in[4][64];

int main(int argc, char **argv) {
    int rank, index, done = 0, which[2];
    MPI_Request r[4];
    MPI_Status statuses[4];
    MPI_Message message;
    MPI_Comm twin, reversed, pair;
    MPI_Datatype spaced;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    int next = (rank + 1) % 3, before = (rank + 2) % 3;

    for (int i = 0; i < 5; i++) { /* tag 1: wildcards, into a buffer that is too large */
        if (rank) MPI_Send(out, 1, MPI_DOUBLE, 0, 1, WORLD);
        else
            for (int j = 0; j < 2; j++)
                MPI_Recv(in, 64, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);

    MPI_Irecv(in, 64, MPI_DOUBLE, MPI_ANY_SOURCE, 2, WORLD, &r[0]);
    MPI_Isend(out, 2, MPI_DOUBLE, next, 2, WORLD, &r[1]);
    MPI_Waitall(2, r, MPI_STATUSES_IGNORE);

    MPI_Sendrecv(out, 3, MPI_DOUBLE, next, 3, in, 64, MPI_DOUBLE, before, 3, WORLD,
                 MPI_STATUS_IGNORE);

    MPI_Irecv(in, 64, MPI_DOUBLE, before, 4, WORLD, &r[0]);
    MPI_Ssend(out, 4, MPI_DOUBLE, next, 4, WORLD);
    while (!done) MPI_Test(r, &done, MPI_STATUS_IGNORE);

    /* tag 5: 8 bytes and then 16, waited for in the other order */
    MPI_Irecv(in[0], 64, MPI_DOUBLE, before, 5, WORLD, &r[0]);
    MPI_Irecv(in[1], 64, MPI_DOUBLE, before, 5, WORLD, &r[1]);
    MPI_Send(out, 1, MPI_DOUBLE, next, 5, WORLD);
    MPI_Send(out, 2, MPI_DOUBLE, next, 5, WORLD);
    MPI_Wait(&r[1], MPI_STATUS_IGNORE);
    MPI_Waitany(2, r, &index, MPI_STATUS_IGNORE);

    /* tag 6: 8 bytes on the world and then 16 on its twin, received in the other order */
    MPI_Comm_dup(WORLD, &twin);
    MPI_Isend(out, 1, MPI_DOUBLE, next, 6, WORLD, &r[0]);
    MPI_Isend(out, 2, MPI_DOUBLE, next, 6, twin, &r[1]);
    MPI_Recv(in, 64, MPI_DOUBLE, before, 6, twin, MPI_STATUS_IGNORE);
    MPI_Recv(in, 64, MPI_DOUBLE, before, 6, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, r, statuses);
    MPI_Comm_free(&twin);

    /* tag 7: from world rank 2 to 0; tag 8: from 1 to 2, with 0 left out */
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    if (rank == 2) MPI_Send(out, 7, MPI_DOUBLE, 2, 7, reversed);
    if (rank == 0) MPI_Recv(in, 64, MPI_DOUBLE, MPI_ANY_SOURCE, 7, reversed, MPI_STATUS_IGNORE);
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, 0, &pair);
    if (rank == 1) MPI_Send(out, 8, MPI_DOUBLE, 1, 8, pair);
    if (rank == 2) MPI_Recv(in, 64, MPI_DOUBLE, 0, 8, pair, MPI_STATUS_IGNORE);
    if (rank) MPI_Bcast(out, 4, MPI_DOUBLE, 0, pair);

    MPI_Recv_init(in, 64, MPI_DOUBLE, before, 9, WORLD, &r[0]);
    MPI_Send_init(out, 9, MPI_DOUBLE, next, 9, WORLD, &r[1]);
    for (int i = 0; i < 3; i++) {
        MPI_Startall(2, r);
        for (int left = 2; left; left -= done) MPI_Waitsome(2, r, &done, which, statuses);
    }
    MPI_Wait(&r[0], MPI_STATUS_IGNORE); /* idle, so nothing arrives */
    MPI_Request_free(&r[0]);
    MPI_Request_free(&r[1]);

    MPI_Type_vector(10, 1, 2, MPI_DOUBLE, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Isend(out, 1, spaced, next, 10, WORLD, &r[0]);
    MPI_Mprobe(before, 10, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 1, spaced, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&r[0], MPI_STATUS_IGNORE);
    MPI_Type_free(&spaced);

    /* None of these is a message. */
    MPI_Sendrecv(out, 1, MPI_DOUBLE, MPI_PROC_NULL, 11, in, 1, MPI_DOUBLE, MPI_PROC_NULL, 11, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Irecv(in, 1, MPI_DOUBLE, before, 12, WORLD, &r[0]);
    MPI_Cancel(&r[0]);
    MPI_Wait(&r[0], MPI_STATUS_IGNORE);

    MPI_Allreduce(MPI_IN_PLACE, out, 2, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Gather(rank ? out : MPI_IN_PLACE, rank ? 3 : 0, rank ? MPI_DOUBLE : MPI_DATATYPE_NULL, in,
               3, MPI_DOUBLE, 0, WORLD);
    MPI_Iallreduce(out, in, 5, MPI_DOUBLE, MPI_SUM, WORLD, &r[0]);
    MPI_Wait(&r[0], MPI_STATUS_IGNORE);
    if (argc > 1 && !strcmp(argv[1], "linger")) sleep(2);
    return MPI_Finalize();
}
