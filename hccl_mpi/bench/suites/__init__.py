"""One module for each value of `hccl-mpi bench --suite`."""
