! As hangs.py.
program hangs
  implicit none
  include "mpif.h"
  integer :: rank, number, copy, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 0) then
    call MPI_Recv(number, 1, MPI_INTEGER, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! receives
  end if
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error) ! duplicates
  call MPI_Finalize(error)
end program
