"""The messages suite: a program's own sends, receives and waits against plain mpi4py's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mpi4py import MPI

from hccl_mpi.bench.comparison import Bench
from hccl_mpi.bench.patterns.messages import with_request_class
from hccl_mpi.bench.patterns.snippet import Position, Snippet, blank, values
from hccl_mpi.bench.results import Row
from hccl_mpi.bench.suites.patterns import measure

SIZES = (8, 512, 8 << 10, 128 << 10, 4 << 20)


def run(bench: Bench, sizes: Sequence[int]) -> Iterator[Row]:
    world = bench.watch.world
    for call, variant, make, has_sizes in _LOOPS:
        for nbytes in sizes if has_sizes else [0]:
            place = Position(world.rank, world.size)
            program = make(place, -(-nbytes // 8))
            yield from measure(
                bench, program, "mpi4py", suite="messages", call=call, variant=variant
            )
            place.free()


def _neighbors(place: Position) -> tuple[int, int]:
    return (place.rank - 1) % place.size, (place.rank + 1) % place.size


def _partner(place: Position) -> int:
    return place.rank ^ 1 if place.rank ^ 1 < place.size else MPI.PROC_NULL


def _ring(place: Position, length: int) -> Snippet:
    """One way with Sendrecv, and back with requests."""
    own, from_left, from_right = values(place.rank, length), blank(length), blank(length)
    left, right = _neighbors(place)

    def step(comm: Any, waits: Any) -> None:
        comm.Sendrecv(own, right, 0, from_left, left, 0)
        waits.Waitall([comm.Irecv(from_right, right, 1), comm.Isend(own, left, 1)])

    return Snippet(step, own.nbytes, [own], [from_left, from_right], setup=with_request_class)


def _persistent_ring(place: Position, length: int) -> Snippet:
    own, arrived = values(place.rank, length), blank(length)
    left, right = _neighbors(place)

    def setup(comm: Any) -> tuple[Any, ...]:
        requests = comm.Recv_init(arrived, left), comm.Send_init(own, right)
        return *with_request_class(comm), [place.keep(each) for each in requests]

    def step(_: Any, waits: Any, requests: list[MPI.Prequest]) -> None:
        waits.Startall(requests)
        waits.Waitall(requests)

    return Snippet(step, own.nbytes, [own], [arrived], setup=setup)


def _ping_pong(place: Position, length: int) -> Snippet:
    own, arrived, partner = values(place.rank, length), blank(length), _partner(place)

    def serve(comm: Any) -> None:
        comm.Send(own, partner)
        comm.Recv(arrived, partner)

    def answer(comm: Any) -> None:
        comm.Recv(arrived, partner)
        comm.Send(own, partner)

    return Snippet(answer if place.rank % 2 else serve, own.nbytes, [own], [arrived])


def _payload(place: Position, length: int) -> tuple[Any, list[Any]]:
    """A number if there is no length. The list has the arrays."""
    own = values(place.rank, length)
    return (own, [own]) if length else (place.rank + 0.5, [])


def _object_ping_pong(place: Position, length: int) -> Snippet:
    (own, arrays), partner = _payload(place, length), _partner(place)

    def serve(comm: Any) -> Any:
        comm.send(own, partner)
        return comm.recv(source=partner)

    def answer(comm: Any) -> Any:
        arrived = comm.recv(source=partner)
        comm.send(own, partner)
        return arrived

    return Snippet(answer if place.rank % 2 else serve, 8 * length, arrays)


def _object_ring(place: Position, length: int) -> Snippet:
    (own, arrays), (left, right) = _payload(place, length), _neighbors(place)
    return Snippet(lambda comm: comm.sendrecv(own, right, source=left), 8 * length, arrays)


def _object_requests(place: Position, length: int) -> Snippet:
    (own, _), (left, right) = _payload(place, length), _neighbors(place)

    def step(comm: Any, waits: Any) -> Any:
        return waits.waitall([comm.irecv(source=left), comm.isend(own, right)])

    return Snippet(step, setup=with_request_class)


# The last field says whether it has a row for each size.
_LOOPS: tuple[tuple[str, str, Callable[[Position, int], Snippet], bool], ...] = (
    ("Sendrecv, Waitall", "ring", _ring, True),
    ("Startall, Waitall", "ring", _persistent_ring, True),
    ("Send, Recv", "ping-pong", _ping_pong, True),
    ("send, recv", "float", _object_ping_pong, False),
    ("send, recv", "array", _object_ping_pong, True),
    ("sendrecv", "float", _object_ring, False),
    ("sendrecv", "array", _object_ring, True),
    ("isend, irecv", "float", _object_requests, False),
)
