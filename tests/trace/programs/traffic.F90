! Known traffic on three ranks, through whichever of Fortran's three bindings is defined.
program traffic
#if defined(F08)
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(2)
  type(MPI_Comm) :: reversed
#elif defined(MODULE)
  use mpi
  implicit none
  integer :: requests(2), reversed
#else
  implicit none
  include 'mpif.h'
  integer :: requests(2), reversed
#endif
  integer :: rank, i, e
  double precision :: outgoing(8) = 0, incoming(8)

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  do i = 1, 4
    call MPI_Irecv(incoming, 8, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, requests(1), e)
    call MPI_Isend(outgoing, 2, MPI_DOUBLE_PRECISION, mod(rank + 1, 3), 2, MPI_COMM_WORLD, requests(2), e)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
  end do
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, e)
  if (rank == 2) call MPI_Send(outgoing, 7, MPI_DOUBLE_PRECISION, 2, 7, reversed, e)
  if (rank == 0) call MPI_Recv(incoming, 8, MPI_DOUBLE_PRECISION, 0, MPI_ANY_TAG, reversed, MPI_STATUS_IGNORE, e)
  call MPI_Barrier(MPI_COMM_WORLD, e)
  call MPI_Finalize(e)
end program traffic
