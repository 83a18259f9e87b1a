"""Runs programs that know only mpi4py on this library."""
