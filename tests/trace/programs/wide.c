/* Uses MPI 4's wide send if it seems to be there, as mpi4py does, whatever the library's version.
 */
#include <mpi.h>

int MPI_Send_c(const void *, MPI_Count, MPI_Datatype, int, int, MPI_Comm) __attribute__((weak));

int main(void) {
    char data[8] = {0};
    MPI_Request request;
    MPI_Init(0, 0);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(data, 4, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    if (MPI_VERSION < 4 && !MPI_Send_c(data, (1LL << 32) + 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD))
        return 3; /* the count was cut short */
    MPI_Send_c(data + 4, 4, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
