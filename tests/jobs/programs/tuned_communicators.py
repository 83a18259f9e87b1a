"""On three ranks: `python tuned_communicators.py GOOD OTHER_SHAPE CHANGED MISSING`."""

import sys

import numpy as np
import pytest
from mpi4py import MPI

from hccl_mpi import Comm, HcclError

world = MPI.COMM_WORLD
good, other_shape, changed, missing = sys.argv[1:]
for comm in Comm(world, tuning=good), Comm(world, tuning=good).Dup():
    how = comm.explain("Allreduce", 20000)
    assert (how.executor, how.link, how.slice_bytes, how.lanes) == ("ring", "p2p", 3072, 2)
    data = np.arange(2500.0) * (world.rank + 1)
    comm.Allreduce(MPI.IN_PLACE, data)
    assert (data == 6 * np.arange(2500.0)).all()
for part in comm.Split(world.rank % 2), Comm(world.Split(world.rank % 2), tuning=good):
    if isinstance(part, Comm):
        assert "tuning file" not in part.explain("Allreduce", 20000).reason
for path, complaint in [
    (other_shape, "was tuned for 4 ranks"),
    (missing if world.rank == 1 else good, "No such file .* rank 1"),
    (changed if world.rank == 2 else good, "differently: tuning"),
]:
    with pytest.raises(HcclError, match=complaint):
        Comm(world, tuning=path)
print("done")
