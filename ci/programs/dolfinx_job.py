"""DOLFINx: heat spreads from a spot in the unit square. PETSc's conjugate gradients solve for each
implicit step."""

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem import petsc
from mpi4py import MPI
from petsc4py import PETSc

CELLS, STEPS, STEP = 128, 150, 1e-3

comm = MPI.COMM_WORLD
space = fem.functionspace(mesh.create_unit_square(comm, CELLS, CELLS), ("Lagrange", 1))
heat = fem.Function(space)
heat.interpolate(lambda x: np.exp(-40 * ((x[0] - 0.3) ** 2 + (x[1] - 0.6) ** 2)))

trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
implicit = (trial * test + STEP * ufl.dot(ufl.grad(trial), ufl.grad(test))) * ufl.dx
matrix = petsc.assemble_matrix(fem.form(implicit))
matrix.assemble()
last_step = fem.form(heat * test * ufl.dx)

solver = PETSc.KSP().create(comm)
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)
for _ in range(STEPS):
    known = petsc.assemble_vector(last_step)
    known.ghostUpdate(PETSc.InsertMode.ADD, PETSc.ScatterMode.REVERSE)
    solver.solve(known, heat.x.petsc_vec)
    heat.x.scatter_forward()
    known.destroy()

energy = comm.allreduce(fem.assemble_scalar(fem.form(heat**2 * ufl.dx)))
if comm.rank == 0:
    print("result:", energy)
