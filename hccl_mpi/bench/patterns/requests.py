"""Many tiny collectives in flight at once, as when each field or layer has its own."""

from typing import Any

from mpi4py import MPI

from hccl_mpi.bench.patterns.messages import with_request_class
from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, Unavailable, blank, values

PERSISTENT_CALLS = 100


def drained_by_waitany(place: Position, calls: int) -> Snippet:
    own, totals = values(place.rank, (calls, 4)), blank((calls, 4))
    pairs = list(zip(own, totals, strict=True))

    def step(comm: Any, waits: Any) -> None:
        requests = [comm.Iallreduce(*pair) for pair in pairs]
        for _ in pairs:
            waits.Waitany(requests)

    return Snippet(step, own.nbytes, [own], [totals], setup=with_request_class)


def started_together(place: Position, _: int) -> Snippet:
    own, totals = values(place.rank, (PERSISTENT_CALLS, 4)), blank((PERSISTENT_CALLS, 4))

    def setup(comm: Any) -> tuple[Any, ...]:
        try:
            requests = [comm.Allreduce_init(*pair) for pair in zip(own, totals, strict=True)]
        except NotImplementedError:
            raise Unavailable("this MPI has no persistent collectives") from None
        return *with_request_class(comm), [place.keep(each) for each in requests]

    def step(_: Any, waits: Any, requests: list[MPI.Prequest]) -> None:
        waits.Startall(requests)
        waits.Waitall(requests)

    expected = sum((values(rank, own.shape) for rank in range(place.size)), blank(own.shape) + 1)
    return Snippet(step, own.nbytes, [own], [totals], [expected], setup)


PATTERNS = (
    Pattern("Iallreduce", "Waitany", drained_by_waitany, (200, 2000)),
    Pattern("Allreduce_init", "Startall, Waitall", started_together),
)
