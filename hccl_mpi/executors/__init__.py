"""Turns a call into a decision, and the decision into one rank's schedule. Nothing starts MPI."""

from hccl_mpi.executors import across_hosts, flat
from hccl_mpi.executors.call import Call, Choice, Link
from hccl_mpi.executors.decision import Decision
from hccl_mpi.executors.forcing import Forced, parse_algo
from hccl_mpi.executors.registry import names
from hccl_mpi.executors.selector import candidates, obstacle, select

flat.register_all()
across_hosts.register_all()

__all__ = [
    "Call",
    "Choice",
    "Decision",
    "Forced",
    "Link",
    "candidates",
    "names",
    "obstacle",
    "parse_algo",
    "select",
]
