"""GPAW: the ground state of a water molecule, on a real-space grid that the ranks divide."""

from ase.build import molecule
from gpaw import GPAW
from gpaw.mpi import world

water = molecule("H2O", vacuum=3.0)
water.calc = GPAW(mode="fd", h=0.2, xc="PBE", parallel={"domain": world.size}, txt=None)
energy, forces = water.get_potential_energy(), water.get_forces()
if world.rank == 0:
    print("result:", energy, abs(forces).max())
