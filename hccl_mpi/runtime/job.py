"""The whole job, also in a program that uses only `MPI.Session` and so has no COMM_WORLD.

There this library opens a session of its own, because the program may end its sessions at any time.
"""

import atexit
import os
from functools import cache

from mpi4py import MPI

from hccl_mpi.native import lib

LEAST_TAG_LIMIT = 32767

_private: list[MPI.Intracomm] = []


@cache
def _own_session() -> MPI.Session | None:
    if MPI.Is_initialized():
        return None
    info = MPI.Info.Create({"thread_level": "MPI_THREAD_MULTIPLE"})
    session = MPI.Session.Init(info)
    info.Free()
    atexit.register(_end_session, session, os.getpid())
    return session


def _end_session(session: MPI.Session, pid: int) -> None:
    if os.getpid() == pid:
        own_process().Free()  # It runs the callbacks, as MPI_Finalize does for COMM_SELF.
        for comm in _private:
            comm.Free()
        session.Finalize()


@cache
def everyone() -> MPI.Group:
    session = _own_session()
    return session.Create_group("mpi://WORLD") if session else MPI.COMM_WORLD.Get_group()


@cache
def own_process() -> MPI.Intracomm:
    """Its attributes are deleted when MPI ends."""
    if session := _own_session():
        return MPI.Intracomm.Create_from_group(session.Create_group("mpi://SELF"), "hccl_mpi.self")
    return MPI.Intracomm(MPI.COMM_SELF)


def ranks_in_job(comm: MPI.Intracomm) -> list[int]:
    """MPI.UNDEFINED for a process that was spawned or connected."""
    group = comm.Get_group()
    ranks = group.Translate_ranks(None, everyone())
    group.Free()
    return ranks


def private_duplicate(comm: MPI.Intracomm) -> MPI.Intracomm:
    """Collective. It lasts until MPI ends."""
    if _own_session():
        group = everyone().Incl(ranks_in_job(comm))
        _private.append(made := MPI.Intracomm.Create_from_group(group, "hccl_mpi.private"))
        group.Free()
    else:
        made = comm.Dup()
    lib.hccl_ignore_comm(made.handle)
    made.Set_errhandler(MPI.ERRORS_RETURN)
    return made


def tag_limit() -> int:
    limit = (own_process() if _own_session() else MPI.COMM_WORLD).Get_attr(MPI.TAG_UB)
    return limit if isinstance(limit, int) else LEAST_TAG_LIMIT


@cache
def threads_may_call_mpi() -> bool:
    if session := _own_session():
        info = session.Get_info()
        level = info.Get("thread_level")
        info.Free()
        return level == "MPI_THREAD_MULTIPLE"
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE
