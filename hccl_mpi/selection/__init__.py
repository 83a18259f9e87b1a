"""Chooses the executor, the link and the slices of a call. Nothing here starts MPI."""

from hccl_mpi.rules import Choice
from hccl_mpi.selection.algo_option import Forced, parse_algo
from hccl_mpi.selection.decision import Decision
from hccl_mpi.selection.selector import candidates, select

__all__ = ["Choice", "Decision", "Forced", "candidates", "parse_algo", "select"]
