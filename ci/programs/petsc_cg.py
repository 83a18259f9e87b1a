"""A conjugate-gradient solve in PETSc, small enough to be bound by latency. The argument is how
often to solve."""

import sys

import numpy as np
from petsc4py import PETSc

SIDE = 64

matrix = PETSc.Mat().createAIJ([SIDE * SIDE] * 2, nnz=5)
for row in range(*matrix.getOwnershipRange()):
    i, j = divmod(row, SIDE)
    matrix[row, row] = 4
    for k, m in (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1):
        if 0 <= k < SIDE and 0 <= m < SIDE:
            matrix[row, k * SIDE + m] = -1
matrix.assemble()
exact, found = matrix.createVecs()
exact.setArray(np.sin(np.arange(*exact.getOwnershipRange())))
known = matrix * exact

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)
for _ in range(int(sys.argv[1])):
    solver.solve(known, found)
assert (found - exact).norm() < 1e-6
PETSc.Sys.Print("right")
