"""The transposes of distributed FFTs."""

from dataclasses import replace

from mpi4py import MPI

from hccl_mpi.bench.patterns.snippet import Pattern, Position, Snippet, blank, values

ALL = slice(None)
COMPLEX = MPI.C_DOUBLE_COMPLEX


def _shares(length: int, parts: int) -> list[slice]:
    return [slice(length * part // parts, length * (part + 1) // parts) for part in range(parts)]


def _transpose(place: Position, shape: tuple[int, int, int], rank: int, size: int) -> Snippet:
    """An array that is divided along its first axis comes to be divided along its second."""
    rows, columns = _shares(shape[0], size), _shares(shape[1], size)
    before = values(place.rank, (rows[rank].stop - rows[rank].start, *shape[1:]), complex)
    after = blank((shape[0], columns[rank].stop - columns[rank].start, shape[2]), complex)
    one_each = [1] * size, [0] * size
    send = [before, one_each, [place.box(COMPLEX, before.shape, (ALL, c, ALL)) for c in columns]]
    receive = [after, one_each, [place.box(COMPLEX, after.shape, (r, ALL, ALL)) for r in rows]]
    nbytes = shape[0] * shape[1] * shape[2] * before.itemsize
    return Snippet(lambda comm: comm.Alltoallw(send, receive), nbytes, [before], [after])


def slab(place: Position, n: int) -> Snippet:
    return _transpose(place, (n, n, n), place.rank, place.size)


def one_rank(place: Position, n: int) -> Snippet:
    """A pencil code on a grid of ranks that is one wide transposes each slab within its rank."""
    program = _transpose(place, (max(1, n // place.size), n, n), 0, 1)
    return replace(program, setup=lambda comm: (place.keep(comm.Split(comm.rank)),))


def fft2(place: Position, n: int) -> Snippet:
    """The types do all the work: square blocks leave by rows and arrive by columns."""
    own = max(1, n // place.size)
    n, item = own * place.size, COMPLEX.extent
    before, after = values(place.rank, (own, n), complex), blank((own, n), complex)
    block = place.keep(COMPLEX.Create_vector(own, own, n))
    column = place.keep(COMPLEX.Create_vector(own, 1, n))
    turned = place.keep(column.Create_hvector(own, 1, item))
    send = [before, 1, place.commit(block.Create_resized(0, own * item))]
    receive = [after, 1, place.commit(turned.Create_resized(0, own * item))]
    return Snippet(lambda comm: comm.Alltoall(send, receive), n * n * item, [before], [after])


PATTERNS = (
    Pattern("Alltoallw", "slab transpose", slab, (32, 128)),
    Pattern("Alltoallw", "one rank", one_rank, (32, 128)),
    Pattern("Alltoall", "FFT2 transpose", fft2, (32, 512)),
)
