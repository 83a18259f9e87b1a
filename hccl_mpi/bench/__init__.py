"""The measurements behind `hccl-mpi bench` and `hccl-mpi tune`.

`cases`, `patterns`, `results`, `table` and `plot` work without starting MPI.
"""
