"""Every algorithm of every operation, with its cost in closed form."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from hccl_mpi.algorithms import (
    bruck,
    compose,
    mesh,
    nhr,
    nhr_doubling,
    nhr_v1,
    pairwise,
    ring,
    tree,
)
from hccl_mpi.algorithms import halving_doubling as hd
from hccl_mpi.algorithms.group import power_of_two_within
from hccl_mpi.algorithms.two_way import double_ring, split_link

F = TypeVar("F")


class Cost(NamedTuple):
    """Bounds for the busiest member. Amounts of data are in vectors, cut into even slices."""

    rounds: int  # On the longest chain of messages.
    messages: int  # Sent or received, whichever is more.
    volume: float  # Likewise.
    scratch: float
    relayed: float = 0  # What the longest chain carries beyond `volume`; slicing hides it.


class Algorithm(NamedTuple, Generic[F]):
    name: str
    run: F
    cost: Callable[[int], Cost]  # Of the group's size, as is `parts`.
    parts: Callable[[int], int] = lambda n: 1  # Into how many chunks it cuts a block.
    in_order: bool = False  # Each sum is one pass over all contributions, in rank order.
    fewest_members: int = 1  # In a smaller group it is the same as another one.


def _table(*algorithms: Algorithm[F]) -> dict[str, Algorithm[F]]:
    return {algorithm.name: algorithm for algorithm in algorithms}


def _log(n: int) -> int:
    return (n - 1).bit_length()


def _rest(n: int) -> float:
    return (n - 1) / n


def _surplus(n: int) -> int:
    """1 if halving and doubling need their extra rounds."""
    return int(n != power_of_two_within(n))


def _mesh(scratch: float, ways: int = 1) -> Callable[[int], Cost]:
    return lambda n: Cost(1, ways * (n - 1), _rest(n), scratch)


def _ring(n: int, ways: int = 1) -> Cost:
    return Cost(n - 1, ways * (n - 1), _rest(n), 3 / n)


def _logarithmic(n: int) -> Cost:
    return Cost(_log(n), _log(n), _rest(n), 2.5)


def _forwarding(n: int) -> Cost:
    """A scatter or gather in which up to half of the vector passes through another member."""
    return Cost(_log(n), _log(n), _rest(n), 1.5, relayed=0.5 if n > 2 else 0)


def _dealing_chain(n: int) -> Cost:
    return Cost(n - 1, 1, _rest(n), 2, relayed=(n - 1) * (n - 2) / (2 * n))


def _halving(n: int) -> Cost:
    if not _surplus(n):
        return _logarithmic(n)
    # A survivor takes in a whole vector, and then halves in which any slice may be double.
    return Cost(_log(n) + 1, _log(n) + 1, 1 + 2 * (power_of_two_within(n) - 1) / n, 4.5)


def _grid(n: int) -> Cost:
    height, width = nhr_v1.grid(n)
    ragged = int(n > height * width)
    rounds = height + width - 2 + 2 * ragged
    return Cost(rounds, rounds, _rest(n) + 2 * ragged / height, 3)


def _chain(n: int) -> Cost:
    return Cost(n - 1, 1, 1, 2, relayed=n - 2)


def _tree(n: int) -> Cost:
    return Cost(_log(n), _log(n), _log(n), _log(n) + 1)


def twice(cost: Callable[[int], Cost]) -> Callable[[int], Cost]:
    """Two phases, of which the second needs no more scratch than the first."""

    def doubled(n: int) -> Cost:
        one = cost(n)
        return Cost(2 * one.rounds, 2 * one.messages, 2 * one.volume, one.scratch)

    return doubled


def _two(n: int) -> int:
    return 2


REDUCE_SCATTER: dict[str, Algorithm[compose.ReduceScatter]] = _table(
    Algorithm("mesh", mesh.reduce_scatter, _mesh(1), in_order=True),
    Algorithm("ring", ring.reduce_scatter, _ring),
    Algorithm("nhr", nhr.reduce_scatter, _logarithmic),
    Algorithm("nb", bruck.reduce_scatter, _logarithmic),
    Algorithm("halving_doubling", hd.reduce_scatter, _halving),
    Algorithm("nhr_v1", nhr_v1.reduce_scatter, _grid),
    Algorithm("double_ring", double_ring.reduce_scatter, lambda n: _ring(n, 2), _two),
    Algorithm("split_link", split_link.reduce_scatter, _mesh(1, ways=2), _two, in_order=True),
)

ALLGATHER: dict[str, Algorithm[compose.Allgather]] = _table(
    Algorithm("mesh", mesh.allgather, _mesh(0)),
    Algorithm("ring", ring.allgather, _ring),
    Algorithm("nhr", nhr.allgather, _logarithmic),
    Algorithm("nb", bruck.allgather, _logarithmic),
    Algorithm("halving_doubling", hd.allgather, _halving),
    Algorithm("nhr_v1", nhr_v1.allgather, _grid),
    Algorithm("double_ring", double_ring.allgather, lambda n: _ring(n, 2), _two),
    Algorithm("split_link", split_link.allgather, _mesh(0, ways=2), _two),
)

# A gather is its scatter run backwards, at the same cost.
_DEALS = (
    ("mesh", mesh.scatter, mesh.gather, _mesh(0)),
    ("ring", ring.scatter, ring.gather, _ring),
    ("tree", tree.scatter, tree.gather, _forwarding),
    ("nhr", nhr.scatter, nhr.gather, _forwarding),
    ("nb", bruck.scatter, bruck.gather, _forwarding),
    ("chain", ring.chain_scatter, ring.chain_gather, _dealing_chain),
)
SCATTER = {name: Algorithm[compose.Scatter](name, run, cost) for name, run, _, cost in _DEALS}
GATHER = {name: Algorithm[compose.Gather](name, run, cost) for name, _, run, cost in _DEALS}


def _two_phase(
    name: str, gathers: dict[str, Algorithm[compose.Gather]]
) -> Algorithm[compose.Reduce]:
    first = REDUCE_SCATTER[name]
    return Algorithm(
        "mesh_two_shot" if name == "mesh" else name,
        compose.reduce_then_gather(first.run, gathers[name].run),
        twice(first.cost),
        lambda n: n * first.parts(n),
        first.in_order,
    )


def _halving_then(gather: compose.Gather) -> Algorithm[compose.Reduce]:
    run = compose.reduce_then_gather(hd.reduce_scatter, gather, hd.cut)
    return Algorithm("halving_doubling", run, twice(_halving), power_of_two_within)


def _one_shot(n: int) -> Cost:
    return Cost(1, n - 1, n - 1, n)


def _gathering(gather: compose.Gather) -> Algorithm[compose.Reduce]:
    run = compose.gather_then_fold(gather)
    return Algorithm(
        "gather_reduce_nhr", run, lambda n: Cost(_log(n), _log(n), n - 1, 2 * n), in_order=True
    )


def _doubling(n: int) -> Cost:
    return Cost(_log(n) + _surplus(n), _log(n), _log(n), 3)


def _rows_then_doubling(n: int) -> Cost:
    height, width = nhr_doubling.grid(n)
    longest = -(-n // height)
    rounds = 2 * _log(longest) + _log(height)
    return Cost(rounds, rounds, (2 * (longest - 1) + _log(height)) / width, 3)


ALLREDUCE: dict[str, Algorithm[compose.Allreduce]] = _table(
    Algorithm("mesh_one_shot", mesh.allreduce, _one_shot, in_order=True),
    *(_two_phase(name, ALLGATHER) for name in ("mesh", "ring", "nhr", "nb")),
    Algorithm("recursive_doubling", hd.recursive_doubling, _doubling),
    _halving_then(hd.allgather),
    Algorithm(
        "star",
        compose.reduce_then_bcast(mesh.reduce, mesh.bcast),
        lambda n: Cost(2, n - 1, n - 1, n, relayed=n - 1),
        in_order=True,
    ),
    Algorithm(
        "tree",
        compose.reduce_then_bcast(tree.reduce, tree.bcast),
        lambda n: _tree(n)._replace(rounds=2 * _log(n), relayed=_log(n)),
    ),
    _gathering(nhr.allgather),
    Algorithm(
        "nhr_v1", nhr_v1.allreduce, twice(_grid), lambda n: nhr_v1.grid(n)[0] * nhr_v1.grid(n)[1]
    ),
    Algorithm(
        "nhr_doubling",
        nhr_doubling.allreduce,
        _rows_then_doubling,
        lambda n: nhr_doubling.grid(n)[1],
        fewest_members=2 * nhr_doubling.SHORTEST_ROW,
    ),
    *(_two_phase(name, ALLGATHER) for name in ("double_ring", "split_link")),
)

REDUCE: dict[str, Algorithm[compose.Reduce]] = _table(
    Algorithm("mesh_one_shot", mesh.reduce, _one_shot, in_order=True),
    *(_two_phase(name, GATHER) for name in ("mesh", "nhr", "nb")),
    Algorithm("ring", ring.reduce, _chain),
    Algorithm("tree", tree.reduce, _tree),
    _halving_then(tree.gather),
    _gathering(nhr.gather),
)


def _spreading(name: str) -> Algorithm[compose.Bcast]:
    scatter, allgather = SCATTER[name], ALLGATHER[name]

    def cost(n: int) -> Cost:
        first, second = scatter.cost(n), allgather.cost(max(n - 1, 1))
        messages = first.messages if name == "mesh" else first.messages + second.messages
        volume = 1 if name == "mesh" else 1.5  # Forwarders get part of the vector twice.
        rounds = first.rounds + second.rounds
        return Cost(rounds, messages, volume, first.scratch, relayed=second.volume)

    return Algorithm(
        "mesh_two_shot" if name == "mesh" else name,
        compose.scatter_then_allgather(scatter.run, allgather.run),
        cost,
        lambda n: max(n - 1, 1),
    )


BCAST: dict[str, Algorithm[compose.Bcast]] = _table(
    Algorithm("mesh_one_shot", mesh.bcast, lambda n: _one_shot(n)._replace(scratch=0)),
    Algorithm("ring", ring.bcast, lambda n: _chain(n)._replace(scratch=0)),
    Algorithm("tree", tree.bcast, lambda n: _tree(n)._replace(scratch=0)),
    *map(_spreading, ("mesh", "nhr", "nb")),
)

ALLTOALL: dict[str, Algorithm[compose.Alltoall]] = _table(
    Algorithm("mesh", mesh.alltoall, _mesh(1)),
    Algorithm("pairwise", pairwise.alltoall, lambda n: Cost(n - 1, n - 1, _rest(n), 1)),
    Algorithm("bruck", bruck.alltoall, lambda n: Cost(_log(n), _log(n), _log(n) / 2, 2.5)),
)

SCAN: dict[str, Algorithm[compose.Scan]] = _table(
    Algorithm("mesh", mesh.scan, _one_shot, in_order=True),
    Algorithm("ring", ring.scan, _chain),
    Algorithm("recursive_doubling", hd.scan, lambda n: Cost(_log(n), _log(n), _log(n), 5)),
)


def _signalling(name: str, allreduce: str) -> Algorithm[compose.Barrier]:
    return Algorithm(name, compose.signal(ALLREDUCE[allreduce].run), ALLREDUCE[allreduce].cost)


BARRIER: dict[str, Algorithm[compose.Barrier]] = _table(
    _signalling("mesh", "mesh_one_shot"),
    Algorithm("dissemination", bruck.barrier, lambda n: Cost(_log(n), _log(n), _log(n), 1)),
    _signalling("star", "star"),
    _signalling("tree", "tree"),
)
