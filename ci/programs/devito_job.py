"""Devito: an acoustic pulse in a cube. The generated C exchanges halos in every step, and Python
asks for the norm between runs of steps."""

import numpy as np
from devito import Eq, Grid, Operator, TimeFunction, configuration, norm, solve

POINTS, RUNS, STEPS = 96, 10, 30

configuration["mpi"] = True
configuration["log-level"] = "ERROR"

grid = Grid(shape=(POINTS,) * 3, dtype=np.float64)
wave = TimeFunction(name="wave", grid=grid, time_order=2, space_order=4)
bell = np.exp(-100 * (np.linspace(0, 1, POINTS) - 0.4) ** 2)
wave.data[0] = wave.data[2] = np.einsum("i,j,k", bell, bell, bell)

advance = Operator(Eq(wave.forward, solve(wave.dt2 - wave.laplace, wave.forward)))
norms = []
for first in range(0, RUNS * STEPS, STEPS):
    advance(time_m=first, time_M=first + STEPS - 1, dt=0.3 / POINTS)
    norms.append(norm(wave))
if grid.distributor.myrank == 0:
    print("result:", *norms)
