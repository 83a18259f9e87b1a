"""One call of any collective, with the answer that NumPy gives for it."""

import itertools
import os
from contextlib import contextmanager
from functools import lru_cache, reduce

import numpy as np
import pytest
from mpi4py import MPI

import hccl_mpi
from hccl_mpi.api import collectives
from hccl_mpi.native import lib
from hccl_mpi.schedule.collectives import Collective

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
RANKS = range(SIZE)
LAST = SIZE - 1
SHARES_MEMORY = SIZE > 1 and os.environ.get("HCCL_MPI_LINKS", "auto") == "auto"

few_ranks = pytest.mark.skipif(SIZE > 3, reason="more ranks add only time")
needs_peers = pytest.mark.skipif(SIZE == 1, reason="needs two ranks")

METHODS = [collective.method for collective in Collective]
ALL_METHODS = [*METHODS, "Alltoallw", "AlltoAllVC"]
ROOTED = ("Reduce", "Bcast", "Scatter", "Scatterv", "Gather", "Gatherv")
UNTOUCHED = 111

_NOISE = np.random.default_rng(0).integers(0, 100, 1 << 20, np.int8)
_salts = itertools.count()


@lru_cache(maxsize=6)
def comm_with(**options):
    # A forgotten rank fails the test instead of hanging it.
    return hccl_mpi.Comm(MPI.COMM_WORLD, timeout=60, **options)


def assert_same(actual, expected, note=""):
    if actual.shape != np.shape(expected) or not (actual == expected).all():
        np.testing.assert_array_equal(actual, expected, err_msg=str(note))


@contextmanager
def counting(comm, *counters):
    """Fills a list with what the block has added to these fields of `hccl_status`, on all ranks."""

    def read():
        status = lib.hccl_comm_status(comm._session.comm)
        return np.array([getattr(status, name) for name in counters])

    before, counts = read(), []
    yield counts
    counts += MPI.COMM_WORLD.allreduce(read() - before).tolist()


def as_bound_call(comm, method, *arguments):
    """Makes the call as streams and torch do."""
    comm._session.bind(getattr(collectives, method)(*arguments), method, comm).run()


def registered(comm, nbytes=1 << 19):
    """Like np.empty, but its arrays are views of one from `comm.empty`."""
    rest = comm.empty(nbytes, "u1")

    def empty(count, dtype):
        nonlocal rest
        view, rest = np.split(rest, [count * dtype.itemsize])
        return view.view(dtype)

    return empty


class OnDevice:
    """It passes for another vendor's, as CUDA does not know it. Any MPI can reach it."""

    def __init__(self, array):
        self.__cuda_array_interface__ = array.__array_interface__


class Case:
    """`arguments` for a method, on data that no recent case had. All ranks must make the same.

    Blocks have `count` elements. In the V forms they have between none and about twice that many,
    and with `scattered` they lie in reverse order with gaps.
    """

    def __init__(
        self, method, count, root=0, in_place=False, scattered=False, dtype="f4", empty=np.empty
    ):
        self.method, self.count, self.root, self.dtype = method, count, root, np.dtype(dtype)
        self.in_place, self.scattered, self._empty = in_place, scattered, empty
        self._salt = next(_salts)
        self._promises = []
        self.arguments = getattr(self, f"_{method.lower()}")()

    def __repr__(self):
        shown = "method", "count", "root", "in_place", "scattered", "dtype"
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)

    def run(self, comm):
        getattr(comm, self.method)(*self.arguments)
        self.check()

    def start(self, comm):
        return getattr(comm, f"I{self.method.lower()}")(*self.arguments)

    def check(self):
        for array, expected in self._promises:
            assert_same(array, expected, self)

    # ---- Data ----

    def _data(self, source, count, block=0):
        start = (self._salt * 7919 + source * 1009 + block * 101) % 50_000
        noise = _NOISE[start:]
        return (noise[:count] if count < noise.size else np.resize(noise, count)).astype(self.dtype)

    def _sum(self, sources, count):
        return reduce(np.add, (self._data(source, count) for source in sources))

    def _uneven(self, *ranks):
        return self.count * ((sum(ranks) + 1) % 3) + (self.count > 0 and sum(ranks) % 3 == 1)

    def _array(self, values):
        array = self._empty(len(values), self.dtype)
        array[:] = values
        return array

    def _input(self, values):
        return self._output(values, values)

    def _output(self, expected, initial=None):
        array = self._array(np.full(len(expected), UNTOUCHED) if initial is None else initial)
        self._promises.append((array[: len(expected)], expected))
        return array

    def _pair(self, sent, expected):
        """In place, the result starts where the input did."""
        if self.in_place:
            return MPI.IN_PLACE, self._output(expected, sent)
        return self._input(sent), self._output(expected)

    def _lay_out(self, blocks):
        """(all the blocks in one array, their counts, their displacements)"""
        gap = np.full(3 if self.scattered else 0, UNTOUCHED, self.dtype)
        pieces, displacements = [gap], [0] * SIZE
        for rank in reversed(RANKS) if self.scattered else RANKS:
            displacements[rank] = sum(map(len, pieces))
            pieces += blocks[rank], gap
        return np.concatenate(pieces), [len(block) for block in blocks], displacements

    def _counted(self, array, counts, displacements):
        if self.scattered:
            return [array, (counts, displacements)]
        return [array, counts]

    # ---- The collectives ----

    def _barrier(self):
        return ()

    def _bcast(self):
        data = self._data(self.root, self.count)
        return self._input(data) if self.root == RANK else self._output(data), self.root

    def _allreduce(self):
        return self._pair(self._data(RANK, self.count), self._sum(RANKS, self.count))

    def _reduce(self):
        if self.root == RANK:
            return *self._allreduce(), MPI.SUM, self.root
        return self._input(self._data(RANK, self.count)), None, MPI.SUM, self.root

    def _scan(self):
        return self._pair(self._data(RANK, self.count), self._sum(range(RANK + 1), self.count))

    def _exscan(self):
        own = self._data(RANK, self.count)
        if RANK == 0:
            return self._pair(own, own if self.in_place else np.full(self.count, UNTOUCHED))
        return self._pair(own, self._sum(range(RANK), self.count))

    def _reduce_scatter_block(self, counts=None):
        counts = counts or [self.count] * SIZE
        own = self._sum(RANKS, sum(counts))[sum(counts[:RANK]) :][: counts[RANK]]
        return self._pair(self._data(RANK, sum(counts)), own)

    def _reduce_scatter(self):
        counts = [self._uneven(rank) for rank in RANKS]
        return *self._reduce_scatter_block(counts), counts

    def _blocks(self):
        uneven = self.method.endswith("v")
        return [self._data(rank, self._uneven(rank) if uneven else self.count) for rank in RANKS]

    def _whole(self, make, blocks):
        if not self.method.endswith("v"):
            return make(np.concatenate(blocks))
        whole, *table = self._lay_out(blocks)
        return self._counted(make(whole), *table)

    def _scatter(self):
        blocks, is_root = self._blocks(), self.root == RANK
        received = MPI.IN_PLACE if self.in_place and is_root else self._output(blocks[RANK])
        return self._whole(self._input, blocks) if is_root else None, received, self.root

    def _allgather(self):
        blocks = self._blocks()
        if not self.in_place:
            return self._input(blocks[RANK]), self._whole(self._output, blocks)
        only_own = [
            block if rank == RANK else np.full_like(block, UNTOUCHED)
            for rank, block in enumerate(blocks)
        ]
        initial = self._whole(lambda whole: whole, only_own)
        initial = initial[0] if isinstance(initial, list) else initial
        return MPI.IN_PLACE, self._whole(lambda whole: self._output(whole, initial), blocks)

    def _gather(self):
        if self.root == RANK:
            return *self._allgather(), self.root
        return self._input(self._blocks()[RANK]), None, self.root

    _scatterv, _gatherv, _allgatherv = _scatter, _gather, _allgather

    def _alltoall(self):
        sent = [self._data(RANK, self.count, peer) for peer in RANKS]
        received = [self._data(peer, self.count, RANK) for peer in RANKS]
        return self._pair(np.concatenate(sent), np.concatenate(received))

    def _between(self, source, target):
        """In place, a pair must exchange equal counts."""
        return self._uneven(source, target, 0 if self.in_place else source)

    def _exchange(self, specify):
        sent = [self._data(RANK, self._between(RANK, peer), peer) for peer in RANKS]
        received = [self._data(peer, self._between(peer, RANK), RANK) for peer in RANKS]
        (sent, *send_table), (received, *receive_table) = map(self._lay_out, (sent, received))
        sendbuf, recvbuf = self._pair(sent, received)
        sendbuf = sendbuf if self.in_place else specify(sendbuf, *send_table)
        return sendbuf, specify(recvbuf, *receive_table)

    def _alltoallv(self):
        return self._exchange(self._counted)

    def _alltoallw(self):
        datatypes = [MPI.Datatype.fromcode(self.dtype.char)] * SIZE

        def specify(array, counts, displacements):
            return [array, counts, [each * array.itemsize for each in displacements], datatypes]

        return self._exchange(specify)

    def _alltoallvc(self):
        self.scattered = False
        sendbuf, recvbuf = self._exchange(lambda array, *_: array)
        matrix = [[self._between(source, target) for target in RANKS] for source in RANKS]
        return sendbuf, matrix, recvbuf
