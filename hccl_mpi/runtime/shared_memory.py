"""Memory that the ranks of a host map from each other.

It lives in anonymous files, which neighbours open through /proc. So it needs no /dev/shm, only
this user can reach it, and it ends with the last process however that ends. It is reserved before
use, so a shortage is an error here and never a SIGBUS later.
"""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from hccl_mpi._native import ffi, lib

RING_SIZES = (1 << 20, 256 << 10, 64 << 10, 16 << 10)
# So many communicators have the full rings at one time, and so many have segments at all.
MOST_LARGE_SEGMENTS = 8
MOST_SEGMENTS = 64


class Mapping(NamedTuple):
    address: Any
    nbytes: int

    def unmap(self, discard: bool = False) -> None:
        lib.hccl_unmap(self.address, self.nbytes, discard)


class OwnFile:
    """It stays open until the neighbours have mapped it."""

    def __init__(self, nbytes: int) -> None:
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


def map_neighbour(pid: int, descriptor: int, inode: int) -> Mapping:
    path = f"/proc/{pid}/fd/{descriptor}"
    # In another PID namespace that path leads to some other process's file.
    if os.stat(path).st_ino != inode:
        raise OSError(f"{path} is not the neighbour's: are the ranks in separate containers?")
    opened = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        return _map(opened, writable=False)
    finally:
        os.close(opened)


def _map(descriptor: int, writable: bool) -> Mapping:
    nbytes = os.fstat(descriptor).st_size
    address = lib.hccl_map(descriptor, nbytes, writable)
    if not address:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return Mapping(address, nbytes)


class SegmentOffer(NamedTuple):
    descriptor: int = -1
    inode: int = 0
    token: int = 0


class Segments:
    """One communicator's segments as this rank has mapped them, by neighbour."""

    live = 0
    # Reserving and returning its memory is most of the cost of a short-lived communicator.
    _spares: ClassVar[list["Segments"]] = []

    def __init__(self, neighbours: int) -> None:
        """Makes this rank's own, with smaller rings if memory is short. Raises OSError."""
        if Segments.live >= MOST_SEGMENTS:
            raise OSError(f"{MOST_SEGMENTS} other communicators have segments already")
        sizes = RING_SIZES[2 if Segments.live >= MOST_LARGE_SEGMENTS else 0 :]
        for self.ring_bytes in sizes:
            try:
                nbytes = lib.hccl_segment_bytes(neighbours, self.ring_bytes)
                self._file = self._recycle(neighbours, nbytes) or OwnFile(nbytes)
                break
            except OSError:
                if self.ring_bytes == sizes[-1]:
                    raise
        Segments.live += 1
        self.smallest_ring = self.ring_bytes  # Among all the neighbours', once they are attached.
        self.mappings = [self._file.mapping]
        self._tokens: list[int] = []  # That the neighbours' segments had when they were mapped.
        self.offer = SegmentOffer(self._file.descriptor, self._file.inode, secrets.randbits(63))
        _token(self._file.mapping)[0] = self.offer.token

    @classmethod
    def _recycle(cls, neighbours: int, nbytes: int) -> OwnFile | None:
        """A neighbour has stopped reading the spare once the token in its own segment is gone."""
        try:
            spare = cls._spares.pop()
        except IndexError:
            return None
        own, *theirs = spare.mappings
        tokens = zip(theirs, spare._tokens, strict=True)
        if own.nbytes != nbytes or any(_token(mapping)[0] == old for mapping, old in tokens):
            spare._discard()
            return None
        for mapping in theirs:
            mapping.unmap()
        head = lib.hccl_segment_bytes(neighbours, 0)
        ffi.memmove(own.address, bytes(head), head)
        return spare._file

    def attach(self, pids: Sequence[int], offers: Sequence[SegmentOffer]) -> list[Any]:
        """Returns every neighbour's address. Raises OSError."""
        addresses = []
        for pid, offer in zip(pids, offers, strict=True):
            if offer == self.offer:
                addresses.append(self._file.mapping.address)
                continue
            self.mappings.append(mapping := map_neighbour(pid, offer.descriptor, offer.inode))
            self._tokens.append(offer.token)
            if _token(mapping)[0] != offer.token:
                raise OSError(f"the segment of process {pid} is not the one that it offered")
            addresses.append(mapping.address)
        least = min(mapping.nbytes for mapping in self.mappings)
        self.smallest_ring = min(
            ring for ring in RING_SIZES if lib.hccl_segment_bytes(len(offers), ring) >= least
        )
        return addresses

    def end_offer(self) -> None:
        if self.ring_bytes != RING_SIZES[0]:  # A full one may be offered again.
            self._file.close()

    def release(self, as_spare: bool = False) -> None:
        """`as_spare` is for the segments of a communicator that was in use."""
        Segments.live -= 1
        if as_spare:
            _token(self._file.mapping)[0] = 0
        if as_spare and self._file.descriptor >= 0:
            self._spares.append(self)
            with suppress(IndexError):  # Only the newest is kept.
                self._spares.pop(-2)._discard()
        else:
            self._discard()

    def _discard(self) -> None:
        self._file.close()
        for mapping in self.mappings:
            mapping.unmap()


def _token(mapping: Mapping) -> Any:
    return ffi.cast("uint64_t *", mapping.address)
