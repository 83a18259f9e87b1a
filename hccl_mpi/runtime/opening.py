"""Sets a communicator up. Whatever goes wrong on one rank is raised on all of them."""

import os
import sys
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from mpi4py import MPI

from hccl_mpi.config import Options, read_options
from hccl_mpi.diagnosis import watch
from hccl_mpi.diagnosis.signatures import contrast, name_ranks, ranks_by_value
from hccl_mpi.errors import BadValue, HcclError, MismatchError
from hccl_mpi.extension import native
from hccl_mpi.logs import log_resources, open_logs
from hccl_mpi.problems import Problem, Result
from hccl_mpi.runtime import entry, lifetime
from hccl_mpi.runtime.fabric import Fabric, fabrics, find_fabric
from hccl_mpi.runtime.machine import random_name
from hccl_mpi.runtime.session import Session
from hccl_mpi.runtime.setup import Setup
from hccl_mpi.topology import Topology
from hccl_mpi.version import VERSION

if TYPE_CHECKING:
    from hccl_mpi.tuning import Tuning

OFFER_WORDS = 7  # It never changes: other versions must be able to read the exchange.


class Terms(NamedTuple):
    """What a communicator is set up with."""

    options: Options
    table: Topology | None = None
    tuning: "Tuning | None" = None

    def shared(self) -> dict[str, str]:
        return {
            "hccl_mpi version": VERSION,
            "byte order": sys.byteorder,
            **self.options.shared(),
            "rank_table": f"contents {self.table.digest[:8]}" if self.table else "none",
            "tuning": f"contents {self.tuning.digest[:8]}" if self.tuning else "none",
        }


class Offer(NamedTuple):
    """One rank's entry in the exchange."""

    terms: int  # A digest; 0 from a rank that has a problem.
    fabric: int = 0
    key: int = 0


def open_session(comm: MPI.Intracomm, keywords: Mapping[str, Any]) -> Session:
    plain = MPI.Intracomm(comm)
    terms: Terms | Problem
    try:
        options = read_options(keywords, os.environ)
        tuning = _load_tuning(options)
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


def _load_tuning(options: Options) -> "Tuning | None":
    if options.tuning is None:
        return None
    from hccl_mpi.tuning import load_tuning

    return load_tuning(options.tuning)


def _load_table(comm: MPI.Intracomm, options: Options) -> Topology | None:
    if options.rank_table is None:
        return None
    from hccl_mpi.topology.rank_table import topology_for

    group, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks = group.Translate_ranks(None, world)
    group.Free()
    world.Free()
    return topology_for(options.rank_table, ranks, MPI.COMM_WORLD.Get_size())


def _open(comm: MPI.Intracomm, terms: Terms | Problem) -> Session:
    entry.connect()
    native.release_ended()  # A call whose request was dropped keeps its communicator alive.
    watch.attend()  # Its mail may rule out the context of a freed communicator.
    wants_sharing = isinstance(terms, Terms) and terms.options.links != "p2p"
    group = comm.Get_group()
    found = find_fabric(group, wants_sharing)
    group.Free()
    own = Offer(_digest(terms), found[0].name if found else 0, random_name())
    offers = _exchange(comm, terms, own)
    assert isinstance(terms, Terms)
    if found is None or any(each.fabric != own.fabric for each in offers):
        for idle in set(fabrics) - {each.setup.fabric for each in watch.sessions()}:
            idle.retire_if_outside_job()
        found = Fabric(comm, wants_sharing), list(range(comm.Get_size()))
        lifetime.begin()
    session = Session(Setup(found[0], tuple(found[1]), *terms), offers[0].key)
    uses_mpi = len(session.setup.neighbours) < session.size
    contexts = session.exchange_contexts(comm) if uses_mpi or terms.options.trace else []
    open_logs(terms.options)
    log_resources(terms.options, session.rank, f"shared memory: {session.setup.describe_sharing()}")
    if terms.options.trace:
        from hccl_mpi import tracing

        tracing.begin(session, comm, contexts, terms.options.trace)
    return session


def _digest(terms: Terms | Problem) -> int:
    if isinstance(terms, Problem):
        return 0
    return 1 + zlib.crc32(repr(terms.shared()).encode())


def _exchange(comm: MPI.Intracomm, terms: Terms | Problem, offer: Offer) -> list[Offer]:
    table = np.zeros((comm.Get_size(), OFFER_WORDS), "<i8")
    table[comm.Get_rank(), : len(offer)] = offer
    comm.Allgather(MPI.IN_PLACE, [table, MPI.BYTE])
    if offer.terms and (table[:, 0] == offer.terms).all():
        return [Offer(*row) for row in table[:, : len(offer)].tolist()]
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
