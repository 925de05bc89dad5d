/* Joins one barrier. Given an argument, it does so from a second thread. */
#include <mpi.h>
#include <pthread.h>

static void *join(void *unused) {
    MPI_Barrier(MPI_COMM_WORLD);
    return unused;
}

int main(int argc, char **argv) {
    int given;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &given);
    if (argc > 1) pthread_create(&thread, NULL, join, NULL), pthread_join(thread, NULL);
    else join(NULL);
    return MPI_Finalize();
}
