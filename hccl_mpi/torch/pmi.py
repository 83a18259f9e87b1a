"""Starts MPI in the launcher's place.

MPICH and its descendants learn of their job by the text protocol PMI-1, from whoever holds the
other end of the socket in PMI_FD. Here that is a thread of the same process.
"""

import ctypes
import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby

from hccl_mpi.native import lib
from hccl_mpi.torch import launchers
from hccl_mpi.torch.meeting import Meeting
from hccl_mpi.torch.mpi_library import library

THREAD_MULTIPLE = 3  # In MPICH's ABI.


def init_mpi(meeting: Meeting, hosts: Sequence[int]) -> None:
    """`hosts` has the number of each rank's host, counted in the order of their first ranks."""
    ours, mpis = socket.socketpair()
    rank, host = meeting.rank, hosts[meeting.rank]
    variables = {
        "PMI_FD": mpis.detach(),
        "PMI_RANK": rank,
        "PMI_SIZE": meeting.size,
        "MPI_LOCALRANKID": hosts[:rank].count(host),
        "MPI_LOCALNRANKS": hosts.count(host),
    }
    server = threading.Thread(target=_Server(meeting, hosts).serve, args=[ours], daemon=True)
    server.start()
    with in_place_of_launchers_variables(variables):
        # mpi4py would keep the GIL, which the server needs.
        library().MPI_Init_thread(None, None, THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    os.write(variables["PMI_FD"], b"\n")
    server.join()
    if not lib.hccl_answer_last_pmi_requests(ours.detach()):
        raise RuntimeError("can't start new thread")


@contextmanager
def in_place_of_launchers_variables(variables: dict[str, int]) -> Iterator[None]:
    """Only for a while: the program's children and libraries would take ours for mpirun's."""
    names = [name for name in os.environ if name.startswith(launchers.PREFIXES)]
    hidden = {name: os.environ.pop(name) for name in names}
    os.environ.update({name: str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(hidden)


def process_mapping(hosts: Sequence[int]) -> str:
    """Each block has a first host, a number of consecutive hosts, and the ranks on each."""
    blocks: list[list[int]] = []
    for host, ranks in groupby(hosts):
        count = len(list(ranks))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (host, count):
            blocks[-1][1] += 1
        else:
            blocks.append([host, 1, count])
    return f"(vector,{','.join('({},{},{})'.format(*block) for block in blocks)})"


class _Server:
    def __init__(self, meeting: Meeting, hosts: Sequence[int]) -> None:
        self._meeting = meeting
        self._values = {"PMI_process_mapping": process_mapping(hosts)}
        self._unshared: dict[str, str] = {}
        self._fixed_answers = {
            "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
            "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "appnum appnum=0",
            # MPICH names its shared memory after it.
            "get_my_kvsname": f"my_kvsname kvsname=torch_{meeting.name}",
            "get_universe_size": f"universe_size size={meeting.size}",
        }

    def serve(self, connection: socket.socket) -> None:
        """Until an empty line."""
        try:
            with connection.makefile() as requests:
                while words := requests.readline().split():
                    fields = dict(word.partition("=")[::2] for word in words)
                    connection.sendall(f"cmd={self._answer(fields)}\n".encode())
        except Exception as error:  # MPI_Init cannot be left, so no exception can be raised.
            with suppress(Exception):
                print(f"hccl_mpi: MPI could not start: {error}", file=sys.stderr, flush=True)
            os._exit(1)

    def _answer(self, request: dict[str, str]) -> str:
        match request:
            case {"cmd": "put", "key": key, "value": value}:
                self._values[key] = self._unshared[key] = value
                return "put_result rc=0 msg=success"
            case {"cmd": "get", "key": key} if key in self._values:
                return f"get_result rc=0 msg=success value={self._values[key]}"
            case {"cmd": "get"}:
                return "get_result rc=-1 msg=key_not_found value=unknown"
            case {"cmd": "barrier_in"}:
                for values in self._meeting.allgather(self._unshared):
                    self._values |= values
                self._unshared = {}
                return "barrier_out"
            case {"cmd": "abort"}:
                raise RuntimeError("it gave up")
            case {"cmd": command} if command in self._fixed_answers:
                return self._fixed_answers[command]
        raise RuntimeError(f"it made the unknown request {request}")
