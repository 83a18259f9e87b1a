"""pylops-mpi's operations that communicate most."""
# mypy: disable-error-code="import-not-found, import-untyped"

from collections.abc import Callable, Iterator
from math import isqrt
from typing import Any

import numpy as np
import pylops
import pylops_mpi as pm
from mpi4py import MPI
from sides import OURS, PLAIN, WORLDS, Case


def cases() -> Iterator[Case]:
    plain, ours = operations(WORLDS[PLAIN]), operations(WORLDS[OURS])
    for name in plain:
        yield case(name, plain[name], ours[name])


def case(name: str, *steps: Callable[[], Any]) -> Case:
    return Case(name, lambda side: steps[side](), lambda got: getattr(got, "local_array", got))


def operations(comm: MPI.Intracomm) -> dict[str, Callable[[], Any]]:
    generator = np.random.default_rng(comm.rank)

    def random(*shape: int, **options: Any) -> Any:
        array = pm.DistributedArray(shape, base_comm=comm, **options)
        array[:] = generator.random(array.local_shape)
        return array

    vector, wide, square, uneven = random(4096), random(16, 4096), random(512, 512), random(65537)
    shape, image = (256, 256), random(256 * 256)
    first = pm.MPIFirstDerivative(shape, base_comm=comm)
    second = pm.MPISecondDerivative(shape, base_comm=comm)
    laplacian = pm.MPILaplacian(shape, base_comm=comm)
    block = pylops.MatrixMult(generator.random((128, 128)) + 16 * np.eye(128))
    diagonal = pm.MPIBlockDiag([block], base_comm=comm)
    stack = pm.MPIVStack([block], base_comm=comm)
    data, model = random(128 * comm.size), random(128, partition=pm.Partition.BROADCAST)
    steps = {
        "dot, 4096": lambda: vector.dot(vector),
        "norm, 4096": lambda: vector.norm(),
        "norm along the split, 16x4096": lambda: wide.norm(axis=0),
        "redistribute, 512x512": lambda: square.redistribute(1),
        "asarray, 512x512": lambda: square.asarray(),
        "asarray, 65537": lambda: uneven.asarray(),
        "FirstDerivative, 256x256": lambda: first.rmatvec(first @ image),
        "SecondDerivative, 256x256": lambda: second.rmatvec(second @ image),
        "Laplacian, 256x256": lambda: laplacian @ image,
        "VStack, 128x128 a rank": lambda: stack.rmatvec(stack @ model),
        "CGLS on BlockDiag, 10 steps": lambda: pm.cgls(diagonal, data, data, niter=10, tol=0)[0],
        "CGLS on VStack, 10 steps": lambda: pm.cgls(stack, data, model, niter=10, tol=0)[0],
    }
    side = isqrt(comm.size)
    if side**2 == comm.size:  # MPIMatrixMult takes no other.
        length = 128 * side
        summa = pm.MPIMatrixMult(generator.random((128, 128)), length, base_comm=comm)
        rows = pm.MPIMatrixMult(generator.random((128, length)), length, False, comm, "block")
        tiles, strips = random(summa.shape[1]), random(rows.shape[1])
        steps["MatrixMult, SUMMA"] = lambda: summa.rmatvec(summa @ tiles)
        steps["MatrixMult, block"] = lambda: rows.rmatvec(rows @ strips)
    return steps
