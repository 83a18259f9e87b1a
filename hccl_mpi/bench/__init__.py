"""The measurements behind `hccl-mpi bench` and `hccl-mpi tune`.

`cases`, `inputs`, `results`, `table` and `plot` work without starting MPI.
"""
