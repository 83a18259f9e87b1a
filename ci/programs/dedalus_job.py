"""Dedalus: decaying vortices in a periodic square. Its transforms transpose the fields
between the ranks several times in each step."""

import dedalus.public as d3
import numpy as np

MODES, STEPS, STEP, VISCOSITY = (128, 128), 100, 5e-3, 1e-3

coordinates = d3.CartesianCoordinates("x", "y")
distributor = d3.Distributor(coordinates, dtype=np.float64)
bases = [
    d3.RealFourier(axis, size, bounds=(0, 2 * np.pi), dealias=1.5)
    for axis, size in zip(coordinates.coords, MODES, strict=True)
]
velocity = distributor.VectorField(coordinates, bases=bases)
pressure, gauge = distributor.Field(bases=bases), distributor.Field()

problem = d3.IVP([velocity, pressure, gauge])
linear = d3.TimeDerivative(velocity) + d3.grad(pressure) - VISCOSITY * d3.lap(velocity)
problem.add_equation((linear, -velocity @ d3.grad(velocity)))
problem.add_equation((d3.div(velocity) + gauge, 0))
problem.add_equation((d3.integ(pressure), 0))
solver = problem.build_solver(d3.RK222)

# The second, smaller vortex keeps the first from being a steady solution.
x, y = distributor.local_grids(*bases)
velocity["g"][0] = np.sin(x) * np.cos(y) + np.sin(3 * y) / 2
velocity["g"][1] = -np.cos(x) * np.sin(y) + np.sin(2 * x) / 2

flow = d3.GlobalFlowProperty(solver, cadence=1)
flow.add_property(velocity @ velocity, name="speed squared")
for _ in range(STEPS):
    solver.step(STEP)
    fastest = flow.max("speed squared")
mean = flow.grid_average("speed squared")
if distributor.comm.rank == 0:
    print("result:", fastest, mean)
