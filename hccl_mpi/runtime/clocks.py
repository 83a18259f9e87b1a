"""Aligns the clocks of hosts, for traces and profiles."""

import time
from array import array

from mpi4py import MPI

from hccl_mpi.algorithms.group import doublings
from hccl_mpi.runtime.fabric import traffic_tag
from hccl_mpi.runtime.session import Session

PROBES = 8


def agree_on_offset(session: Session, comm: MPI.Intracomm, contexts: list[int], offset: int) -> int:
    """Collective. What to add to this host's monotonic clock to get rank 0's plus its `offset`.

    The hosts' first ranks form a binomial tree. Each reads its parent's corrected clock, and trusts
    the quickest round trip.
    """
    members, fabric = session.fabric_ranks, session.family.fabric
    topology = fabric.topology.subset(members)
    leaders, host = [ranks[0] for ranks in topology.hosts], topology.host_of(session.rank)

    def send(peer: int) -> None:
        now = array("q", [time.monotonic_ns() + offset])
        fabric.data.Send(now, members[peer], traffic_tag(contexts[peer]))

    def receive(peer: int) -> int:
        told = array("q", [0])
        fabric.data.Recv(told, members[peer], traffic_tag(contexts[session.rank]))
        return told[0]

    def probe(parent: int) -> tuple[int, int]:
        asked = time.monotonic_ns()
        send(parent)
        told, answered = receive(parent), time.monotonic_ns()
        return answered - asked, told - (asked + answered) // 2

    offsets = array("q", [0]) * len(leaders)
    if session.rank == leaders[host]:
        for distance in doublings(len(leaders)):
            if distance <= host < 2 * distance:
                _, offset = min(probe(leaders[host - distance]) for _ in range(PROBES))
            elif host < distance and host + distance < len(leaders):
                for _ in range(PROBES):
                    receive(leaders[host + distance])
                    send(leaders[host + distance])
        offsets[host] = offset
    comm.Allreduce(MPI.IN_PLACE, offsets, MPI.BOR)
    return offsets[host]
