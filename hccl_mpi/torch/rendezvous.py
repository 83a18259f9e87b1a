"""Lets `init_process_group` start under mpirun, where torch's own variables are not set."""

import atexit
import os
import shutil
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cached_property, partial
from tempfile import mkdtemp
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch.distributed as dist

from hccl_mpi.torch import launchers
from hccl_mpi.torch.starting import check_place, is_mpis_job, mpis_world, survey_hosts

_kept: list[object] = []  # What stores need. torch does not keep even their Python halves alive.


def rendezvous(torchs_own: Callable[..., Any], url: str, **options: Any) -> Any:
    """Turns to MPI only where torch's own way would raise for lack of a variable."""
    given = {name.upper(): values[0] for name, values in parse_qs(urlparse(url).query).items()}
    known = dict(os.environ.items() - launchers.exported.items()) | given
    is_complete = all(map(known.get, ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")))
    size = int(known.get("WORLD_SIZE") or 0)
    if is_complete or (size > 1 and not is_mpis_job(size)):
        return torchs_own(url, **options)
    return _from_mpi(os.environ | given, options.get("timeout", dist.default_pg_timeout))


def _from_mpi(known: dict[str, str], timeout: timedelta) -> Iterator[tuple[Any, int, int]]:
    world = mpis_world()
    check_place(int(known.get("RANK") or world.rank), int(known.get("WORLD_SIZE") or world.size))
    hosts = survey_hosts()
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
    folder, pid = mkdtemp(prefix="hccl_mpi-"), os.getpid()

    @atexit.register
    def remove_unless_forked() -> None:
        if os.getpid() == pid:
            shutil.rmtree(folder, ignore_errors=True)

    return os.path.join(folder, "store")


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
