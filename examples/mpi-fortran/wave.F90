! A plucked string, with one stretch of it on each rank. After one period it is back where it began.
#include "rvce_platform.h"
program wave
  use mpi_f08
  implicit none
  integer, parameter :: dp = kind(1d0), cells = 200
  real(dp), parameter :: pi = acos(-1.0_dp)
  real(dp), allocatable :: start(:), before(:), now(:), next(:)
  real(dp) :: error
  integer :: rank, ranks, left, right, first, last, step, i

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = merge(rank - 1, MPI_PROC_NULL, rank > 0)
  right = merge(rank + 1, MPI_PROC_NULL, rank < ranks - 1)

  ! Points 0 and `cells` are the fixed ends.
  first = 1 + rank * (cells - 1) / ranks
  last = (rank + 1) * (cells - 1) / ranks
  allocate (start(first - 1:last + 1))
  start(:) = [(sin(pi * i / cells), i = first - 1, last + 1)]
  now = start
  next = start
  before = start
  before(:) = start * cos(pi / cells)

  do step = 1, 2 * cells
    next(first:last) = now(first - 1:last - 1) + now(first + 1:last + 1) - before(first:last)
    call pass(next(last), right, next(first - 1), left)
    call pass(next(first), left, next(last + 1), right)
    before(:) = now
    now(:) = next
  end do

  error = maxval(abs(now(first:last) - start(first:last)))
  call MPI_Allreduce(MPI_IN_PLACE, error, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD)
  if (rank == 0) then
    print '(i0, 2a)', ranks, ' ranks of ', RVCE_PARALLEL
    print '(a, es9.2)', 'error after one period:', error
  end if
  call MPI_Finalize()

contains

  subroutine pass(outgoing, to, incoming, from)
    real(dp), intent(in) :: outgoing
    real(dp), intent(inout) :: incoming
    integer, intent(in) :: to, from
    call MPI_Sendrecv(outgoing, 1, MPI_DOUBLE_PRECISION, to, 0, &
                      incoming, 1, MPI_DOUBLE_PRECISION, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end subroutine pass

end program wave
