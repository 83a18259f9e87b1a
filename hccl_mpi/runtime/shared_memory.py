"""Memory that the ranks of a host map from each other.

It lives in anonymous files, which local peers open through /proc. So it needs no /dev/shm, only
this user can reach it, and it ends with the last process however that ends. It is reserved before
use, so a shortage is an error here and never a SIGBUS later.
"""

import errno
import os
import resource
from collections.abc import Sequence
from typing import Any

from hccl_mpi.native import ffi, lib
from hccl_mpi.records import NamedTuple
from hccl_mpi.runtime.machine import random_name

RING_SIZES = (1 << 20, 256 << 10, 64 << 10, 16 << 10)
SEGMENT_BUDGET = 4 << 20
MOST_RANKS_WITH_FULL_RINGS = 33


def usual_ring_bytes(local_size: int) -> int:
    """The queues grow with the host, so on a large one the rings give way."""
    if local_size <= MOST_RANKS_WITH_FULL_RINGS:
        return RING_SIZES[0]
    room = (SEGMENT_BUDGET - lib.hccl_segment_bytes(local_size, 0)) // lib.HCCL_MAX_LANES
    return max(RING_SIZES[1], int(room) & -4096)


class Mapping(NamedTuple):
    address: Any
    nbytes: int

    def unmap(self, discard: bool = False) -> None:
        lib.hccl_unmap(self.address, self.nbytes, discard)


class OwnFile:
    """It stays open until the local peers have mapped it."""

    def __init__(self, nbytes: int) -> None:
        # Past `ulimit -f` the kernel sends SIGXFSZ, which a compiled program does not ignore.
        if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < nbytes:
            raise OSError(errno.EFBIG, f"ulimit -f allows no file of {nbytes} bytes")
        self.descriptor = lib.hccl_create_memory_file()
        if self.descriptor < 0:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
        try:
            os.fchmod(self.descriptor, 0o600)
            os.posix_fallocate(self.descriptor, 0, nbytes)
            self.inode = os.fstat(self.descriptor).st_ino
            self.mapping = _map(self.descriptor, writable=True)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1


def map_peers_file(pid: int, descriptor: int, inode: int, writable: bool = False) -> Mapping:
    path = f"/proc/{pid}/fd/{descriptor}"
    # In another PID namespace that path leads to some other process's file.
    if os.stat(path).st_ino != inode:
        raise OSError(f"{path} is not the neighbour's: are the ranks in separate containers?")
    opened = os.open(path, (os.O_RDWR if writable else os.O_RDONLY) | os.O_CLOEXEC)
    try:
        return _map(opened, writable)
    finally:
        os.close(opened)


def _map(descriptor: int, writable: bool) -> Mapping:
    nbytes = os.fstat(descriptor).st_size
    address = lib.hccl_map(descriptor, nbytes, writable)
    if not address:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return Mapping(address, nbytes)


class SegmentHandle(NamedTuple):
    descriptor: int
    inode: int
    token: int
    ring_bytes: int


class Segments:
    """The segments of one host's ranks, as this rank has mapped them."""

    def __init__(self, local_size: int) -> None:
        """Makes this rank's own, with smaller rings if memory is short. Raises OSError."""
        for ring_bytes in usual_ring_bytes(local_size), *RING_SIZES[1:]:
            try:
                self._file = OwnFile(lib.hccl_segment_bytes(local_size, ring_bytes))
                break
            except OSError:
                if ring_bytes == RING_SIZES[-1]:
                    raise
        self._mappings = [self._file.mapping]
        token = _token(self._file.mapping)[0] = random_name()
        self.handle = SegmentHandle(self._file.descriptor, self._file.inode, token, ring_bytes)

    def map_all(self, pids: Sequence[int], handles: Sequence[SegmentHandle]) -> list[Any]:
        """Returns every neighbour's address. Raises OSError."""
        addresses = []
        for pid, handle in zip(pids, handles, strict=True):
            mapping = self._file.mapping
            if handle != self.handle:
                # We never write to it. But through a read-only mapping, a reader on Zen leaves the
                # writer a copy of each line, and the next write to it takes up to twice as long.
                mapping = map_peers_file(pid, handle.descriptor, handle.inode, writable=True)
                self._mappings.append(mapping)
            if _token(mapping)[0] != handle.token:
                raise OSError(f"the segment of process {pid} is not the one that it offered")
            addresses.append(mapping.address)
        return addresses

    def end_offer(self) -> None:
        self._file.close()

    def unmap(self) -> None:
        for mapping in self._mappings:
            mapping.unmap()


def _token(mapping: Mapping) -> Any:
    return ffi.cast("uint64_t *", mapping.address)
