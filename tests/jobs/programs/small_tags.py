"""With the fewest tags that MPI may have, wrong calls must not meet by chance. On two ranks."""

import numpy as np
from staging import RANK, WORLD, raises

from hccl_mpi import Comm, MismatchError
from hccl_mpi.runtime import fabric

introduce = fabric._introduce
fabric._introduce = lambda *own: introduce(*own)._replace(tag_limit=32767)
comms = [Comm(WORLD, links="p2p") for _ in range(120)]
counts = [4, 3000] * 60
requests = [
    comm.Iallreduce(np.ones(count, "if"[RANK]), np.empty(count, "if"[RANK]))
    for comm, count in zip(comms, counts, strict=True)
]
for request in requests:
    with raises(MismatchError, "dtype: int32 on rank 0, float32 on rank 1"):
        request.Wait()
if RANK == 0:
    print("all passed")
