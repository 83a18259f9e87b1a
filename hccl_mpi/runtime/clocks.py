"""Aligns the clocks of hosts, for traces and profiles."""

import time
from array import array

from mpi4py import MPI

from hccl_mpi.runtime.fabric import traffic_tag
from hccl_mpi.runtime.session import Session
from hccl_mpi.topology.object_allgather import allgather

PROBES = 8


def agree_on_offset(session: Session, comm: MPI.Intracomm, contexts: list[int], offset: int) -> int:
    """Collective. What to add to this host's monotonic clock to get rank 0's plus its `offset`.

    Each host's first rank reads rank 0's clock, and trusts the quickest round trip.
    """
    members, fabric = session.fabric_ranks, session.family.fabric
    hosts = fabric.topology.subset(members).hosts
    leaders = [host[0] for host in hosts if host[0]]

    def send(peer: int) -> None:
        now = array("q", [time.monotonic_ns() + offset])
        fabric.data.Send(now, members[peer], traffic_tag(contexts[peer]))

    def receive(peer: int) -> int:
        told = array("q", [0])
        fabric.data.Recv(told, members[peer], traffic_tag(contexts[session.rank]))
        return told[0]

    def probe() -> tuple[int, int]:
        asked = time.monotonic_ns()
        send(0)
        told, answered = receive(0), time.monotonic_ns()
        return answered - asked, told - (asked + answered) // 2

    if session.rank == 0:
        for leader in leaders:
            for _ in range(PROBES):
                receive(leader)
                send(leader)
    elif session.rank in leaders:
        _, offset = min(probe() for _ in range(PROBES))
    own_leader = next(host[0] for host in hosts if session.rank in host)
    offsets: list[int] = allgather(comm, offset)
    return offsets[own_leader]
