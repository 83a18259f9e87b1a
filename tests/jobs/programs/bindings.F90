! Checks a few calls through one of Fortran's bindings: -DINCLUDED, -DMODULE or -DF08.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

subroutine solve() bind(c)
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#ifdef INCLUDED
  include 'mpif.h'
#endif
  HANDLE(MPI_Comm) :: reversed
  HANDLE(MPI_Request) :: request
  integer :: rank, ranks, provided, error
  HANDLE(MPI_Datatype) :: types(4)
  integer, asynchronous :: numbers(8), ones(4), places(4), senders(4)
  double precision :: total(3), best(2)
  logical :: holds

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, error)
  total = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 3, MPI_DOUBLE_PRECISION, MPI_SUM, reversed, error)
  if (any(total /= ranks * (ranks + 1) / 2)) error stop 'Allreduce'
  numbers = rank
  call MPI_Ibcast(numbers, 8, MPI_INTEGER, 0, reversed, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  if (any(numbers /= ranks - 1) .or. request /= MPI_REQUEST_NULL) error stop 'Ibcast'
  numbers = rank
  ones = 1
  places = [0, 4, 8, 12]
  types = MPI_INTEGER
  call MPI_Ialltoallw(numbers, ones, places, types, senders, ones, places, types, &
                      MPI_COMM_WORLD, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  if (senders(ranks) /= ranks - 1) error stop 'Ialltoallw'
  holds = rank == 1
  call MPI_Allreduce(MPI_IN_PLACE, holds, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, error)
  if (.not. holds) error stop 'logical'
  best = [dble(rank), dble(10 * rank)]
  call MPI_Allreduce(MPI_IN_PLACE, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, reversed, error)
  if (best(2) /= 10 * (ranks - 1)) error stop 'MAXLOC'
  call MPI_Barrier(reversed, error)
  call MPI_Comm_free(reversed, error)
  call MPI_Finalize(error)
end subroutine

#ifndef LIBRARY
program bindings
  interface
    subroutine solve() bind(c)
    end subroutine
  end interface
  call solve()
end program
#endif
