"""Registered memory: arrays that the local peers have mapped, and so read with no staging."""

import math
import operator
import os
import weakref
from contextlib import closing
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import DTypeLike, NDArray

from hccl_mpi.arguments.invocation import Invocation
from hccl_mpi.errors import BadType, BadValue
from hccl_mpi.native import ffi, lib
from hccl_mpi.observe.logs import logger
from hccl_mpi.result_codes import Result
from hccl_mpi.runtime.machine import memory_limit
from hccl_mpi.runtime.session import Session
from hccl_mpi.runtime.shared_memory import Mapping, OwnFile, map_peers_file
from hccl_mpi.schedule.collectives import Collective


class _Owner:
    """The base of an array from `empty` and of all its views."""

    def __init__(self, mapping: Mapping, nbytes: int) -> None:
        self.mapping = mapping
        _arrays.add(self)
        address = int(ffi.cast("uintptr_t", mapping.address))
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


_arrays: weakref.WeakSet[_Owner] = weakref.WeakSet()
_before_fork: list[tuple[_Owner, bytes]] = []


def _copy_arrays() -> None:
    _before_fork[:] = [(each, ffi.buffer(*each.mapping)[:]) for each in list(_arrays)]


def _make_arrays_private() -> None:
    """A forked child gets its own copy, as of any other array."""
    for owner, contents in _before_fork:
        if lib.hccl_unshare(*owner.mapping):
            ffi.memmove(owner.mapping.address, contents, len(contents))
    _before_fork.clear()
    _arrays.clear()


os.register_at_fork(
    before=_copy_arrays, after_in_parent=_before_fork.clear, after_in_child=_make_arrays_private
)


class Regions:
    """Each `allocate` makes one region, which has the same number on all ranks."""

    def __init__(self, session: Session) -> None:
        self._session = weakref.ref(session)
        self._owners: list[weakref.ref[_Owner] | None] = []
        self.mappings: dict[int, list[Mapping]] = {}  # The local peers' arrays.
        weakref.finalize(session, _unmap_all, self.mappings).atexit = False

    def allocate(self, shape: Any, dtype: DTypeLike) -> NDArray[Any]:
        session = self._session()
        assert session is not None
        dimensions, element = _check(shape, dtype)
        nbytes = math.prod(dimensions) * element.itemsize
        if not session.context.shared_memory:
            return np.empty(dimensions, element)
        region, file = self._vacant_region(session), None
        try:
            file = OwnFile(max(1, nbytes)) if session.local_ranks else None
        except (OSError, OverflowError) as error:
            logger.warning("rank %d: empty() falls back on plain memory: %s", session.rank, error)
        if file is None:
            self._share(session, region, None)  # The other ranks still need this one.
            return np.empty(dimensions, element)
        with closing(file):
            owner = _Owner(file.mapping, nbytes)
            ending = self._session, region, (bases := list[Any]()), file.mapping, os.getpid()
            weakref.finalize(owner, _release, *ending).atexit = False
            self._owners[region] = weakref.ref(owner)
            bases += self._share(session, region, file)
        return np.ndarray(dimensions, element, np.asarray(owner))

    def _vacant_region(self, session: Session) -> int:
        """Also unmaps the regions whose arrays are gone on all ranks."""
        gone = np.array([not (owner and owner()) for owner in self._owners] + [True])
        session.bind(Invocation(Collective.ALLREDUCE, MPI.IN_PLACE, gone, op=MPI.LAND)).run()
        vacant: list[int] = np.flatnonzero(gone).tolist()
        for region in vacant:
            for mapping in self.mappings.pop(region, ()):
                mapping.unmap()
        if vacant[0] == len(self._owners):
            self._owners.append(None)
        return vacant[0]

    def _share(self, session: Session, region: int, file: OwnFile | None) -> list[Any]:
        """Returns each rank's address here, or nothing if peers cannot read the arrays."""
        handles = np.full((session.size, 2), -1, np.int64)
        if file:
            handles[session.rank] = file.descriptor, file.inode
        session.bind(Invocation(Collective.ALLGATHER, MPI.IN_PLACE, handles)).run()
        mappings = self.mappings[region] = []
        bases, usable = [ffi.NULL] * session.size, np.array(True)
        try:
            for rank in session.local_ranks:
                if rank == session.rank and file:
                    bases[rank] = file.mapping.address
                elif handles[rank, 0] >= 0:
                    pid = session.family.fabric.pids[session.fabric_ranks[rank]]
                    mappings.append(map_peers_file(pid, *handles[rank].tolist()))
                    bases[rank] = mappings[-1].address
            usable[()] = lib.hccl_set_region(session.comm, region, bases, 0)
        except OSError as error:
            logger.warning("rank %d: empty() falls back on plain memory: %s", session.rank, error)
            usable[()] = False
        session.bind(Invocation(Collective.ALLREDUCE, MPI.IN_PLACE, usable, op=MPI.LAND)).run()
        if not (usable and file):
            return []
        lib.hccl_set_region(session.comm, region, bases, file.mapping.nbytes)
        return bases


_regions: weakref.WeakKeyDictionary[Session, Regions] = weakref.WeakKeyDictionary()


def regions_of(session: Session) -> Regions:
    if session not in _regions:
        _regions[session] = Regions(session)
    return _regions[session]


def _unmap_all(regions: dict[int, list[Mapping]]) -> None:
    for mappings in regions.values():
        for mapping in mappings:
            mapping.unmap()


def _check(shape: Any, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    try:
        dimensions = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        element = np.dtype(dtype)
    except TypeError as error:
        raise BadType(f"empty({shape!r:.80}, {dtype!r:.80}): {error}") from None
    if element.hasobject:
        raise BadType(f"dtype is {element}, expected plain data")
    if any(length < 0 for length in dimensions):
        raise BadValue(f"shape is {dimensions}, expected no negative length")
    # The memory is reserved at once, so asking for too much would not fail before it ran out.
    nbytes = math.prod(dimensions) * element.itemsize
    most = memory_limit()
    if nbytes > most:
        raise BadValue(
            f"shape is {dimensions}, which takes {nbytes} bytes; "
            f"expected at most the {most} that this process may use",
            Result.MEMORY,
        )
    return dimensions, element


def _release(
    session: weakref.ref[Session], region: int, bases: list[Any], own: Mapping, pid: int
) -> None:
    is_child = os.getpid() != pid
    if bases and not is_child and (alive := session()):
        lib.hccl_set_region(alive.comm, region, bases, 0)
    own.unmap(discard=not is_child)
