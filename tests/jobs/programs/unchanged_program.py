"""Knows only mpi4py, apart from `stats()`."""

import copy
import pickle

import mpi4py
import numpy as np

mpi4py.rc.initialize = False
mpi4py.rc.finalize = False

from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD
assert not MPI.Is_initialized()
MPI.Init_thread()
rank, size = world.rank, world.size

total = np.ones(3)
MPI.Request.Waitall([world.Iallreduce(MPI.IN_PLACE, total), world.isend(1, MPI.PROC_NULL)])
assert total[0] == size

received = np.zeros(3)
requests = [
    MPI.Prequest(world.Allreduce_init(MPI.IN_PLACE, total)),
    world.Send_init(np.full(3, 1.0 * rank), (rank + 1) % size),
    world.Recv_init(received, (rank - 1) % size),
]
assert all(isinstance(each, MPI.Prequest) and isinstance(each, MPI.Request) for each in requests)
assert issubclass(MPI.Prequest, MPI.Request) and not isinstance(MPI.REQUEST_NULL, MPI.Prequest)
MPI.Prequest.Startall(requests)
MPI.Request.Waitall(requests)
MPI.Prequest.Startall(requests)
while not MPI.Request.Testall(requests):
    pass
assert total[0] == size**3 and received[0] == (rank - 1) % size
for request in requests:
    request.Free()
assert world.stats().calls == 3 and not world.stats().handed_to_mpi

if rank == 0:  # None of this may involve the other ranks.
    for comm in world, MPI.COMM_SELF:
        assert pickle.loads(pickle.dumps(comm)) is comm is copy.copy(comm)
        assert b"hccl" not in pickle.dumps(comm)
        for wrap in MPI.Intracomm, type(comm):
            assert pickle.loads(pickle.dumps(wrap(comm))) == comm
        comm.free()
        assert comm and comm.topology == MPI.UNDEFINED
    assert pickle.loads(pickle.dumps(MPI.REQUEST_NULL)) is MPI.REQUEST_NULL
    assert pickle.loads(pickle.dumps(requests[1])) == MPI.REQUEST_NULL
    alone = MPI.COMM_SELF.Dup()
    assert alone.allreduce(2.0) == 2.0
    alone.Free()

assert type(world)(world).scan(1) == rank + 1
duplicate = MPI.Comm.Dup(world) if rank else world.Dup()
assert duplicate.allreduce(1) == size
duplicate.Free()
try:
    MPI.Request.Waitall([world.Ibcast(np.zeros(1 + rank)), world.Ibarrier()])
except MPI.Exception as error:
    print(f"{type(error).__name__}\n", end="")
MPI.Finalize()
