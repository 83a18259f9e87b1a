"""Random collective calls, with the bytes that NumPy says each buffer must then hold."""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

ROOTED = "Bcast", "Reduce", "Gather", "Gatherv", "Scatter", "Scatterv"
REDUCING = "Allreduce", "Reduce", "Scan", "Exscan", "Reduce_scatter_block", "Reduce_scatter"
MOVING = "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw", "Barrier"
INTS = 12  # In each instance of a datatype. All blocks hold a multiple of it.


def compose(left, right, _=None):
    """Of maps x -> ax + b, held as 16 bits each. It does not commute."""
    first, second = (np.frombuffer(each, "u2").reshape(-1, 2) for each in (left, right))
    second[:, 1] += first[:, 1] * second[:, 0]
    second[:, 0] *= first[:, 0]
    return right


OPS = (
    (MPI.SUM, np.add),
    (MPI.MAX, np.maximum),
    (MPI.BXOR, np.bitwise_xor),
    (MPI.Op.Create(compose), compose),
)


class Layout(NamedTuple):
    datatype: MPI.Datatype
    places: np.ndarray  # Of its ints.
    extent: int  # In ints.


PLAIN = Layout(MPI.INT, np.zeros(1, int), 1)


def nested_layout(draw):
    """INTS ints in a random layout that is fit to receive into."""
    made, places, extent = PLAIN._replace(datatype=MPI.INT.Dup())
    for count in draw.sample([2, 2, 3], 3):
        inner, order = made, draw.sample(range(count + 1), count)
        match draw.randrange(4):
            case 0:
                made, starts = inner.Create_contiguous(count), np.arange(count) * extent
            case 1:
                made, starts = inner.Create_vector(count, 1, 2), np.arange(count) * 2 * extent
            case 2:
                made, starts = inner.Create_indexed_block(1, order), np.array(order) * extent
            case 3:
                starts = np.array(order) * (extent + 1)
                made = MPI.Datatype.Create_struct([1] * count, 4 * starts, [inner] * count)
        places = np.add.outer(starts, places).ravel()
        extent = int(places.max()) + 1
        tight, made = made, made.Create_resized(0, 4 * extent)
        inner.Free()
        tight.Free()
    return Layout(made.Commit(), places, extent)


class Buffer:
    """Blocks of so many ints. In the forms "v" and "w" they lie in any order, with gaps."""

    # It may give an array on a GPU, which will come to hold the values that it is given.
    copy_to_gpu = staticmethod(lambda values: None)

    def __init__(self, lengths, form="", layout=PLAIN, draw=None):
        self.form, self.layout = form, layout
        self.counts = [length // len(layout.places) for length in lengths]
        self.starts, end, blocks = [0] * len(lengths), 0, range(len(lengths))
        for block in draw.sample(blocks, len(blocks)) if form else blocks:
            self.starts[block] = end
            end += self.counts[block] + (draw.randrange(2) if form else 0)
        self.initial = -1 - np.arange(end * layout.extent, dtype="i")
        self.array, self.expected = self.initial.copy(), self.initial.copy()

    @cached_property
    def memory(self):
        """What a call is given."""
        return self.copy_to_gpu(self.array) or self.array

    def reset(self):
        if self.memory is self.array:
            self.array[:] = self.initial
        else:
            self.memory.set_late(self.initial, 0.001)

    def _places(self, block):
        instances = self.starts[block] + np.arange(self.counts[block])
        return np.add.outer(instances * self.layout.extent, self.layout.places).ravel()

    def holds(self, values, block=0):
        for array in self.array, self.initial, self.expected:
            array[self._places(block)] = values
        return self

    def gets(self, values, block=0):
        self.expected[self._places(block)] = values
        return self

    def is_right(self):
        """A shorter `expected` leaves the rest undefined."""
        found = self.array if self.memory is self.array else self.memory.get()
        return np.array_equal(found[: len(self.expected)], self.expected)


class Absent(NamedTuple):
    """MPI_IN_PLACE, or a buffer that MPI ignores. It ignores the counts and datatypes of both."""

    is_in_place: bool
    form: str = ""


class Choice(NamedTuple):
    """What all ranks of a legal call have alike."""

    method: str
    count: int
    root: int
    op: int
    is_in_place: bool
    salt: int

    @classmethod
    def drawn(cls, draw, size):
        method, count = draw.choice(ROOTED + REDUCING + MOVING), draw.choice([0, 1, 3, 50, 2000])
        root, op = draw.randrange(1 << 20) % size, draw.randrange(1 << 20) % len(OPS)
        return cls(method, count, root, op, draw.random() < 0.3, draw.randrange(1 << 20))


class Call:
    """One rank's part. `draw` is its own, and picks among its `layouts`."""

    def __init__(self, choice, comm, draw, layouts):
        self.choice, self.method, self.rank = choice, choice.method, comm.rank
        self._ranks, self._draw, self._layouts = range(comm.size), draw, layouts
        self._form = self.method[-1] if self.method[-1] in "vw" else ""
        self.roots = [choice.root] if self.method in ROOTED else []
        self.op = OPS[choice.op][0] if self.method in REDUCING else None
        family = "reduce" if self.method in REDUCING else self.method.rstrip("vw").lower()
        self.buffers = getattr(self, f"_{family}")()

    def _present(self):
        return [each for each in self.buffers if isinstance(each, Buffer)]

    def is_right(self):
        return all(each.is_right() for each in self._present())

    def reset(self):
        for each in self._present():
            each.reset()

    def _data(self, length, *ranks):
        return np.random.default_rng([self.choice.salt, *ranks]).integers(
            1 << 20, size=length, dtype="i"
        )

    def _block(self, source, target=0):
        """In place, a pair must exchange equal counts."""
        weight = self.choice.salt + source + target + (0 if self.choice.is_in_place else source)
        scale = weight % 3 if self._form else 1
        return self._data(INTS * self.choice.count * scale, source, target)

    def _buffer(self, blocks, form, held=(), gotten=()):
        buffer = Buffer(list(map(len, blocks)), form, self._draw.choice(self._layouts), self._draw)
        for block in held:
            buffer.holds(blocks[block], block)
        for block in gotten:
            buffer.gets(blocks[block], block)
        return buffer

    def _barrier(self):
        return []

    def _bcast(self):
        held = [0] if self.rank == self.choice.root else []
        return [self._buffer([self._block(self.choice.root)], "", held, [0])]

    def _allgather(self):
        blocks, in_place = list(map(self._block, self._ranks)), self.choice.is_in_place
        own = Absent(True) if in_place else self._buffer([blocks[self.rank]], "", [0])
        return [own, self._buffer(blocks, self._form, [self.rank] * in_place, self._ranks)]

    def _gather(self):
        if self.rank == self.choice.root:
            return self._allgather()
        return [self._buffer([self._block(self.rank)], "", [0]), Absent(False, self._form)]

    def _scatter(self):
        blocks = list(map(self._block, self._ranks))
        own = self._buffer([blocks[self.rank]], "", gotten=[0])
        if self.rank != self.choice.root:
            return [Absent(False, self._form), own]
        every = self._buffer(blocks, self._form, self._ranks)
        return [every, Absent(True) if self.choice.is_in_place else own]

    def _alltoall(self):
        sent = [self._block(self.rank, peer) for peer in self._ranks]
        received = [self._block(peer, self.rank) for peer in self._ranks]
        source = self._buffer(sent, self._form, self._ranks)
        if not self.choice.is_in_place:
            return [source, self._buffer(received, self._form, gotten=self._ranks)]
        for peer in self._ranks:
            source.gets(received[peer], peer)
        return [Absent(True, self._form), source]

    def _reduce(self):
        method, count, rank = self.method, self.choice.count, self.rank
        self.counts = [count * (each % 3) for each in self._ranks]
        if method != "Reduce_scatter":
            self.counts = [count] * (len(self._ranks) if "scatter" in method else 1)
        length = sum(self.counts)
        source = Buffer([length]).holds(self._data(length, rank))
        operands = {"Scan": range(rank + 1), "Exscan": range(rank)}.get(method, self._ranks)
        if not operands:  # Its result is undefined.
            source.expected = source.expected[: 0 if self.choice.is_in_place else None]
            return [Absent(True), source] if self.choice.is_in_place else [source, Absent(False)]
        if method == "Reduce" and rank != self.choice.root:
            return [source, Absent(False)]
        total = reduce(OPS[self.choice.op][1], (self._data(length, each) for each in operands))
        if "scatter" in method:
            total = total[sum(self.counts[:rank]) :][: self.counts[rank]]
        if not self.choice.is_in_place:
            return [source, Buffer([len(total)]).gets(total)]
        source.expected = total
        return [Absent(True), source]
