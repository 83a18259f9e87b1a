"""Sets a communicator up. Whatever goes wrong on one rank is raised on all of them."""

import hashlib
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi import tracing
from hccl_mpi.config import Options, read_options
from hccl_mpi.diagnosis import watch
from hccl_mpi.diagnosis.signatures import contrast, name_ranks, ranks_by_value
from hccl_mpi.errors import BadValue, HcclError, MismatchError
from hccl_mpi.logs import log_resources, open_logs
from hccl_mpi.problems import Problem, Result
from hccl_mpi.runtime import entry, lifetime
from hccl_mpi.runtime.fabric import Fabric, find_fabric
from hccl_mpi.runtime.plans import Circumstances
from hccl_mpi.runtime.session import Session, Wiring
from hccl_mpi.runtime.shared_memory import SegmentOffer, Segments
from hccl_mpi.topology import Topology
from hccl_mpi.topology.rank_table import topology_for
from hccl_mpi.tuning import Tuning, load_tuning
from hccl_mpi.version import VERSION


class Terms(NamedTuple):
    """What a communicator is set up with."""

    options: Options
    table: Topology | None = None
    tuning: Tuning | None = None

    def shared(self) -> dict[str, str]:
        return {
            "hccl_mpi version": VERSION,
            "byte order": sys.byteorder,
            **self.options.shared(),
            "rank_table": f"contents {self.table.digest[:8]}" if self.table else "none",
            "tuning": f"contents {self.tuning.digest[:8]}" if self.tuning else "none",
        }


class Offer(NamedTuple):
    """One rank's entry in the exchange. Its size never changes: other versions must read it."""

    terms: int  # A digest; 0 from a rank that has a problem.
    fabric: int = 0
    context: int = 0
    key: int = 0
    descriptor: int = -1
    inode: int = 0
    token: int = 0


def open_session(comm: MPI.Intracomm, keywords: Mapping[str, Any]) -> Session:
    plain = MPI.Intracomm(comm)
    terms: Terms | Problem
    try:
        options = read_options(keywords, os.environ)
        tuning = None if options.tuning is None else load_tuning(options.tuning)
        terms = Terms(options, _load_table(plain, options), tuning)
    except Problem as problem:
        terms = problem
    session = _open(plain, terms)
    _check_tuning(session)
    return session


def _check_tuning(session: Session) -> None:
    """The ranks have agreed on file and topology by now, so all of them raise or none."""
    circumstances, path = session.plans.circumstances, str(session.options.tuning)
    try:
        if circumstances.tuning:
            circumstances.tuning.check_job(path, circumstances.topology, MPI.COMM_WORLD.Get_size())
    except Problem as problem:
        raise BadValue.of(problem) from None


def open_derived_session(comm: MPI.Intracomm, parent: Session) -> Session:
    """For a communicator made of some of the parent's ranks. It inherits the options."""
    plain = MPI.Intracomm(comm)
    circumstances, table = parent.plans.circumstances, None
    if circumstances.options.rank_table:
        ranks = {member: rank for rank, member in enumerate(parent.wiring.members)}
        members = _ranks_in(plain, parent.wiring.fabric.group)
        table = circumstances.topology.subset([ranks[member] for member in members])
    return _open(plain, Terms(circumstances.options, table, circumstances.tuning))


def _ranks_in(comm: MPI.Intracomm, other: MPI.Group) -> list[int]:
    group = comm.Get_group()
    ranks = group.Translate_ranks(None, other)
    group.Free()
    return ranks


def _load_table(comm: MPI.Intracomm, options: Options) -> Topology | None:
    if options.rank_table is None:
        return None
    world = MPI.COMM_WORLD.Get_group()
    ranks = _ranks_in(comm, world)
    world.Free()
    return topology_for(options.rank_table, ranks, MPI.COMM_WORLD.Get_size())


def _open(comm: MPI.Intracomm, terms: Terms | Problem) -> Session:
    entry.connect()
    watch.attend()  # Its mail may rule out the context of a freed communicator.
    group = comm.Get_group()
    found = find_fabric(group)
    group.Free()
    session = _try_opening(comm, terms, found)
    if session is None:
        found = Fabric(comm), list(range(comm.Get_size()))
        lifetime.begin()
        session = _try_opening(comm, terms, found)
    assert session is not None
    if session.options.trace:
        tracing.enrol(session, comm, session.options.trace)
    return session


def _try_opening(
    comm: MPI.Intracomm, terms: Terms | Problem, found: tuple[Fabric, list[int]] | None
) -> Session | None:
    """Returns None on all ranks unless all of them have found the same fabric."""
    if found is None or isinstance(terms, Problem):
        _exchange(comm, terms, Offer(_digest(terms)))
        return None
    fabric, members = found
    actual = fabric.topology.subset(members)
    topology = terms.table or actual
    neighbours = _neighbours(actual, topology, comm.Get_rank())
    with ExitStack() as undo, ExitStack() as afterwards:
        context = fabric.take_context()
        undo.callback(fabric.return_context, context)
        segments, trouble = _make_segments(terms.options, len(neighbours))
        if segments:
            undo.callback(segments.release)
            afterwards.callback(segments.end_offer)
        own = segments.offer if segments else SegmentOffer()
        offer = Offer(_digest(terms), fabric.name, context, secrets.randbits(62), *own)
        offers = _exchange(comm, terms, offer)
        if any(each.fabric != fabric.name for each in offers):
            return None
        if not all(each.context for each in offers):
            raise HcclError("too many live communicators: free some of them", Result.UNAVAIL)
        addresses: list[Any] = []
        if terms.options.links == "p2p":
            trouble = "links is p2p"
        elif actual.host_count == actual.size:
            trouble = "no two ranks share a host"
        else:
            if segments:
                pids = [fabric.pids[members[rank]] for rank in neighbours]
                addresses, trouble = _attach(segments, pids, [offers[rank] for rank in neighbours])
            trouble = _first_trouble(comm, trouble)
        undo.pop_all()
        if segments and trouble:
            segments.release()
            segments = None
    contexts = [each.context for each in offers]
    wiring = Wiring(fabric, members, contexts, neighbours if segments else [], segments, trouble)
    single_copy = not trouble and fabric.single_copy
    circumstances = Circumstances(
        topology, not trouble, single_copy, fabric.crowded, terms.options, terms.tuning
    )
    open_logs(terms.options)
    log_resources(terms.options, comm.Get_rank(), f"shared memory: {wiring.describe_sharing()}")
    return Session(comm.Get_rank(), offers[0].key, circumstances, wiring, addresses)


def _neighbours(actual: Topology, told: Topology, rank: int) -> list[int]:
    """A rank table can part the ranks of a host, but never join those of two."""
    host = told.host_of(rank)
    return [other for other in actual.hosts[actual.host_of(rank)] if told.host_of(other) == host]


def _make_segments(options: Options, neighbours: int) -> tuple[Segments | None, str]:
    if options.links == "p2p" or neighbours < 2:
        return None, ""
    try:
        return Segments(neighbours), ""
    except OSError as error:
        return None, f"could not make its segment: {error}"


def _attach(segments: Segments, pids: list[int], offers: list[Offer]) -> tuple[list[Any], str]:
    if any(each.descriptor < 0 for each in offers):
        return [], ""  # That neighbour will say why.
    try:
        theirs = [SegmentOffer(each.descriptor, each.inode, each.token) for each in offers]
        return segments.attach(pids, theirs), ""
    except OSError as error:
        return [], f"could not map a neighbour's segment: {error}"


def _first_trouble(comm: MPI.Intracomm, trouble: str) -> str:
    first = np.array(comm.Get_rank() if trouble else comm.Get_size())
    comm.Allreduce(MPI.IN_PLACE, first, MPI.MIN)
    return f"rank {first} {comm.bcast(trouble, int(first))}" if first < comm.Get_size() else ""


def _digest(terms: Terms | Problem) -> int:
    if isinstance(terms, Problem):
        return 0
    return 1 + int.from_bytes(
        hashlib.blake2b(repr(terms.shared()).encode(), digest_size=7).digest()
    )


def _exchange(comm: MPI.Intracomm, terms: Terms | Problem, offer: Offer) -> list[Offer]:
    table = np.empty((comm.Get_size(), len(offer)), "<i8")
    comm.Allgather([np.array(offer, "<i8"), MPI.BYTE], [table, MPI.BYTE])
    if offer.terms and (table[:, 0] == offer.terms).all():
        return [Offer(*row) for row in table.tolist()]
    own = (str(terms), int(terms.code)) if isinstance(terms, Problem) else terms.shared()
    raise _refusal(comm.allgather(own))


def _refusal(reports: list[Any]) -> HcclError:
    problems = {rank: report for rank, report in enumerate(reports) if isinstance(report, tuple)}
    if problems:
        (message, code), ranks = next(iter(ranks_by_value(problems).items()))
        where = "" if len(ranks) == len(reports) else f" (on {name_ranks(ranks)})"
        return BadValue(message + where, Result(code))
    differences = []
    for name in reports[0]:
        differences += contrast(name, {rank: each.get(name) for rank, each in enumerate(reports)})
    return MismatchError(f"ranks set the communicator up differently: {'; '.join(differences)}")
