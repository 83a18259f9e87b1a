! One integer for each of two ranks.
subroutine exchange(sent, received) bind(C)
  implicit none
  include 'mpif.h'
  integer :: sent(2), received(2), ones(2) = 1, places(2) = (/0, 4/), types(2), request, error
  types = MPI_INTEGER
  call MPI_Ialltoallw(sent, ones, places, types, received, ones, places, types, MPI_COMM_WORLD, &
                      request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
end subroutine
