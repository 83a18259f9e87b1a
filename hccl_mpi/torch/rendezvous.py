"""Lets `init_process_group` start under mpirun, where torch's own variables are not set."""

import atexit
import os
import socket
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cached_property, partial
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch.distributed as dist

_kept: list[object] = []  # What stores need. torch does not keep even their Python halves alive.


def take_ranks_from_mpi() -> None:
    """Only where torch's own way would raise for lack of a variable."""
    handlers = import_module("torch.distributed.rendezvous")._rendezvous_handlers
    from_environment = handlers["env"]

    def handler(url: str, **options: Any) -> Any:
        given = {name.upper(): values[0] for name, values in parse_qs(urlparse(url).query).items()}
        known = {**os.environ, **given}
        if all(map(known.get, ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))):
            return from_environment(url, **options)
        return _from_mpi(known, options.get("timeout", dist.default_pg_timeout))

    handlers["env"] = handler


def check_place(rank: int, size: int) -> None:
    """That torch's processes are MPI's."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if (rank, size) != (world.rank, world.size):
        raise RuntimeError(
            f"torch takes this process for rank {rank} of {size}, but it is rank {world.rank} of "
            f"{world.size} in its MPI job. torchrun and spawn make each process a job of its own. "
            f"Leave RANK and WORLD_SIZE unset, and start it with: mpirun -n {size} python train.py"
        )


def _from_mpi(known: dict[str, str], timeout: timedelta) -> Iterator[tuple[Any, int, int]]:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    check_place(int(known.get("RANK") or world.rank), int(known.get("WORLD_SIZE") or world.size))
    hosts = world.allgather(socket.gethostname())
    if len(set(hosts)) == 1:
        store = dist.FileStore(world.bcast(_new_file() if world.rank == 0 else None))
        store.set_timeout(timeout)
    else:
        server = _serve(timeout) if world.rank == 0 else None
        address = known.get("MASTER_ADDR") or hosts[0], world.bcast(server and server.port)
        store = LazyStore(partial(dist.TCPStore, *address, timeout=timeout))
        _kept.extend((server, store))
    yield store, world.rank, world.size


def _new_file() -> str:
    folder = TemporaryDirectory(prefix="hccl_mpi-")
    atexit.register(folder.cleanup)
    return os.path.join(folder.name, "store")


def _serve(timeout: timedelta) -> Any:
    return dist.TCPStore("localhost", 0, is_master=True, timeout=timeout, wait_for_workers=False)


class LazyStore(dist.Store):  # type: ignore[misc]
    """Only groups of other back ends use the store, so most jobs never connect to it."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        super().__init__()
        self._connect = connect

    @cached_property
    def _store(self) -> Any:
        return self._connect()


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self._store, name)(*arguments)


for _name in (
    *("add", "append", "check", "clone", "compare_set", "delete_key", "get", "has_extended_api"),
    *("multi_get", "multi_set", "num_keys", "set", "wait"),
):
    setattr(LazyStore, _name, _forwarded(_name))
