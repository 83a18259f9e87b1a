program late_rank
  use mpi
  use iso_c_binding
  implicit none
  interface
    subroutine usleep(microseconds) bind(c)
      import c_int
      integer(c_int), value :: microseconds
    end subroutine
  end interface
  integer :: rank, step, got, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 10
    if (rank == 1) call usleep(40000)
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, 1 - rank, 0, got, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)
end program
