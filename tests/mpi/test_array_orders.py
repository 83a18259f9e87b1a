"""Views with gaps keep their indices beside arrays in Fortran order, or the call fails."""

import itertools

import numpy as np
import pytest
from cases import LAST, RANK, RANKS, SIZE, assert_same, comm_with, few_ranks, needs_peers
from mpi4py import MPI

import hccl_mpi

pytestmark = [pytest.mark.mpi, few_ranks]

SHAPES = [(2, 3), (3, 4, 5), (301, 299)]


def values(rank, shape):
    return np.arange(np.prod(shape), dtype=float).reshape(shape) + 10**6 * rank


def view(array):
    """Part of a larger array in Fortran order."""
    part = np.zeros(np.add(array.shape, 1), order="F")[tuple(map(slice, array.shape))]
    part[...] = array
    return part


class Tensor:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [np.asarray, Tensor, memoryview])
def test_part_of_a_fortran_array_into_one_like_it(wrap):
    part = np.asfortranarray(np.arange(12.0).reshape(3, 4))[:2, :3]
    part = part if RANK == 0 else np.empty_like(part)
    comm_with().Bcast(wrap(part))
    assert part.tolist() == [[0, 1, 2], [4, 5, 6]]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("algo", [None, "Ring"])
def test_a_broadcast_reorders_on_the_ranks_that_need_it(shape, algo):
    forms = view, np.asfortranarray, np.array
    for roots, shift in itertools.product(forms, range(3)):
        own = roots if RANK == LAST else forms[(RANK + shift) % 3]
        result, expected = own(values(RANK, shape)), values(LAST, shape)
        comm_with(algo=algo).Ibcast(result, LAST).Wait()
        if own is not roots and view not in (own, roots):  # As in mpi4py, by their memory.
            result, expected = result.ravel("K"), roots(expected).ravel("K")
        assert_same(result, expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("swap", [False, True])
def test_the_two_buffers_of_a_rank_fit_each_other(shape, swap):
    comm, (sent, received) = comm_with(), (view, np.asfortranarray)[:: -1 if swap else 1]
    every = np.stack([values(rank, shape) for rank in RANKS])
    comm.Allreduce(sent(every[RANK]), total := received(np.zeros(shape)))
    assert_same(total, every.sum(0))
    comm.Allgather(sent(every[RANK]), gathered := received(np.zeros(every.shape)))
    assert_same(gathered, every)
    comm.Scatter(view(every), own := np.zeros(shape, order="F"), LAST)
    assert_same(own, every[RANK])


def mixed(array):
    """The ranks between the two kinds pass the data on."""
    return (view if RANK == 0 else np.asfortranarray if RANK == LAST else np.array)(array)


@needs_peers
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "call",
    [
        lambda comm, own: comm.Allreduce(MPI.IN_PLACE, own),
        lambda comm, own: comm.Reduce(own, np.zeros(own.shape), root=SIZE // 2),
        lambda comm, own: comm.Gather(own, np.zeros((SIZE, *own.shape), order="F"), LAST),
        lambda comm, own: comm.batch_send_recv(
            [(own, LAST)] * (RANK == 0), [(own, 0)] * (RANK == LAST)
        ),
    ],
)
def test_where_indices_cannot_be_kept_the_call_fails(call, shape):
    comm = hccl_mpi.Comm(MPI.COMM_WORLD, timeout=60)
    with pytest.raises(hccl_mpi.HcclError, match="a view with gaps and an array in Fortran order"):
        call(comm, mixed(values(RANK, shape)))
        comm.Barrier()
    comm.resume()
