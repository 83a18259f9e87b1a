"""Fast, verified collectives for mpi4py."""
