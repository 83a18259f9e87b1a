"""Sets a communicator up. Whatever goes wrong on one rank is raised on all of them."""

import os
import sys
import zlib
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from hccl_mpi.errors import BadValue, HcclError, MismatchError, as_bad_value
from hccl_mpi.formatting import contrast, format_ranks, ranks_by_value
from hccl_mpi.native import entry
from hccl_mpi.observe.logs import log_resources, logger, open_logs
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.runtime import finalize, job, monitoring, profiling
from hccl_mpi.runtime.config import Options, misspelt_variables, read_options
from hccl_mpi.runtime.config_exchange import Agreement, RankEntry, exchange_configs
from hccl_mpi.runtime.fabric import Fabric, find_fabric, leave_idle_fabrics
from hccl_mpi.runtime.family import Family
from hccl_mpi.runtime.faults import watchdog
from hccl_mpi.runtime.machine import random_name
from hccl_mpi.runtime.mpi_loader import load_mpi, take_mpi_calls
from hccl_mpi.runtime.session import Session
from hccl_mpi.topology import Topology
from hccl_mpi.topology.object_allgather import allgather
from hccl_mpi.version import VERSION

if TYPE_CHECKING:
    from hccl_mpi.selection.tuning import Tuning


class CommConfig(NamedTuple):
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


def open_session(comm: MPI.Intracomm, keywords: Mapping[str, Any]) -> Session:
    _warn_of_misspelt_variables()
    plain = MPI.Intracomm(comm)
    config: CommConfig | InputError
    try:
        options = read_options(keywords, os.environ)
        tuning = _load_tuning(options)
        config = CommConfig(options, _load_table(plain, options), tuning)
    except InputError as problem:
        config = problem
    # Keywords are one caller's wishes, which must not reach others' code on the same handle.
    is_common = all(value is None for value in keywords.values())
    session: Session = entry.set_up_in_mpi(_open, plain, config, is_common)
    _check_tuning(session)
    if session.family.serves_compiled_code:
        take_mpi_calls(collectives_too=True)
    entry.serve(session, plain)
    return session


@cache
def _warn_of_misspelt_variables() -> None:
    if job.everyone().Get_rank() == 0:
        for name, meant in misspelt_variables(os.environ):
            logger.warning("hccl_mpi ignores the variable %r; did you mean %s?", name, meant)


def _check_tuning(session: Session) -> None:
    """The ranks have agreed on file and topology by now, so all of them raise or none."""
    tuning, path = session.planner.tuning, str(session.options.tuning)
    with as_bad_value():
        if tuning:
            tuning.check_job(path, session.context.topology, job.everyone().Get_size())


def _load_tuning(options: Options) -> "Tuning | None":
    if options.tuning is None:
        return None
    from hccl_mpi.selection.tuning import load_tuning

    return load_tuning(options.tuning)


def _load_table(comm: MPI.Intracomm, options: Options) -> Topology | None:
    if options.rank_table is None:
        return None
    from hccl_mpi.topology.rank_table import topology_for

    return topology_for(options.rank_table, job.ranks_in_job(comm), job.everyone().Get_size())


def _open(comm: MPI.Intracomm, config: CommConfig | InputError, is_common: bool) -> Session:
    load_mpi()
    entry.release_ended()  # A call whose request was dropped keeps its communicator alive.
    watchdog.attend()  # A notification may rule out the context of a freed communicator.
    wants_sharing = isinstance(config, CommConfig) and config.options.links != "p2p"
    group = comm.Get_group()
    found = find_fabric(group, wants_sharing)
    group.Free()
    own = RankEntry(_digest(config), found[0].name if found else 0, random_name(), is_common)
    agreed = _exchange(comm, config, own)
    assert isinstance(config, CommConfig)
    is_new = found is None or not agreed.have_one_fabric
    if found is None or is_new:
        leave_idle_fabrics()
        found = Fabric(comm, wants_sharing), list(range(comm.Get_size()))
        finalize.begin()
    serves = found[0].interposes and agreed.is_common
    family = Family(found[0], tuple(found[1]), *config, serves)
    session: Session = entry.first_session(Session, family, family.address, agreed.key)
    uses_mpi = len(session.local_ranks) < session.size
    contexts = session.exchange_contexts(comm) if uses_mpi or config.options.trace else []
    if is_new and found[0].is_jobs:
        monitoring.start(found[0], comm)
        profiling.start_with_job(session, comm, contexts)
    monitoring.apply_options(config.options)
    if config.options.logs_entries or config.options.debug_topics:
        open_logs()
    log_resources(
        config.options.debug_topics,
        session.rank,
        f"shared memory: {session.describe_sharing()}",
    )
    if config.options.trace:
        from hccl_mpi.runtime.trace_setup import start_tracing

        start_tracing(session, comm, contexts, config.options.trace)
    return session


def _digest(config: CommConfig | InputError) -> int:
    if isinstance(config, InputError):
        return 0
    return 1 + zlib.crc32(repr(config.shared()).encode())


def _exchange(comm: MPI.Intracomm, config: CommConfig | InputError, own: RankEntry) -> Agreement:
    timeout = config.options.timeout if isinstance(config, CommConfig) else None
    if agreed := exchange_configs(comm, own, timeout):
        return agreed
    told = (str(config), int(config.code)) if isinstance(config, InputError) else config.shared()
    raise _refusal(allgather(comm, told))


def _refusal(reports: list[Any]) -> HcclError:
    problems = {rank: report for rank, report in enumerate(reports) if isinstance(report, tuple)}
    if problems:
        (message, code), ranks = next(iter(ranks_by_value(problems).items()))
        where = "" if len(ranks) == len(reports) else f" (on {format_ranks(ranks)})"
        return BadValue(message + where, Result(code))
    differences = []
    for name in reports[0]:
        differences += contrast(name, {rank: each.get(name) for rank, each in enumerate(reports)})
    return MismatchError(f"ranks set the communicator up differently: {'; '.join(differences)}")
