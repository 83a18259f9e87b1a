"""Swing allreduce for a power-of-two number of ranks: mpirun -n 8 python swing_allreduce.py

It halves and doubles as usual, but partners swing left and right, and so stay closer on a ring.
"""

import numpy as np
from mpi4py import MPI

from hccl_mpi import Comm, Schedule, algorithm


@algorithm("Allreduce", parts=lambda size: size, when=lambda size: size & (size - 1) == 0)
def swing(s: Schedule) -> None:
    steps = s.size.bit_length() - 1

    def partner(rank: int, step: int) -> int:
        return (rank + (-1) ** rank * (1 - (-2) ** (step + 1)) // 3) % s.size

    def reach(rank: int, step: int) -> list[int]:
        """The chunks that `rank` is in charge of from this step on."""
        if step == steps:
            return [rank]
        return sorted(reach(rank, step + 1) + reach(partner(rank, step), step + 1))

    sums = s.scratch("sums")
    sums[:] = s.input()
    for turn, step in enumerate([*range(steps), *reversed(range(steps))]):
        peer, reducing = partner(s.rank, step), turn < steps
        ours, theirs = reach(s.rank, step + 1), reach(peer, step + 1)
        sent, wanted = (theirs, ours) if reducing else (ours, theirs)
        held = [sums[i] for i in wanted]
        [arrived] = s.exchange(send=[(peer, [sums[i] for i in sent])], receive=[(peer, held)])
        for i, chunk in zip(wanted, s.reduce(held, arrived) if reducing else arrived, strict=True):
            sums[i] = chunk
    s.output(sums)


if __name__ == "__main__":
    comm = Comm(MPI.COMM_WORLD, algo="allreduce=swing")
    values = np.arange(100_000, dtype=np.int64)
    total = np.empty_like(values)
    comm.Allreduce(values + comm.rank, total)
    np.testing.assert_array_equal(total, comm.size * values + sum(range(comm.size)))
    if comm.rank == 0:
        print(f"swing gave the right sums on {comm.size} ranks")
