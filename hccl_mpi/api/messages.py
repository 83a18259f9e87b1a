"""Puts methods in C in place of mpi4py's sends, receives and waits, in its own classes.

Those that are frequent read their usual arguments themselves. The others only wrap mpi4py's, so
that they raise our full errors, and reports name them as the program did.
"""

import pickle
import sys
from functools import update_wrapper
from typing import Any

import mpi4py
import numpy as np
from mpi4py import MPI

from hccl_mpi.native import entry, lib

# A name, a role, and a default if it has one.
_Parameters = tuple[tuple[str, int] | tuple[str, int, object], ...]

_DESTINATION = ("dest", lib.DEST), ("tag", lib.SEND_TAG, 0)
_SOURCE = "source", lib.SOURCE, MPI.ANY_SOURCE
_STATUS = "status", lib.STATUS, None
_SEND = ("buf", lib.SEND_BUFFER), *_DESTINATION
_SEND_OBJECT = ("obj", lib.SEND_BUFFER), *_DESTINATION
_RECEIVE = ("buf", lib.RECEIVE_BUFFER), _SOURCE, ("tag", lib.RECEIVE_TAG, MPI.ANY_TAG)
_EXCHANGE = (
    *(("dest", lib.DEST), ("sendtag", lib.SEND_TAG, 0), ("recvbuf", lib.RECEIVE_BUFFER, None)),
    *(_SOURCE, ("recvtag", lib.RECEIVE_TAG, MPI.ANY_TAG), _STATUS),
)
_SENDS = "Send", "Ssend", "Bsend", "Isend", "Issend", "Ibsend"
# With the function of MPI's that each calls first.
_MESSAGES: dict[str, tuple[str, _Parameters]] = {
    **{name: (name, _SEND) for name in (*_SENDS, "Rsend", "Irsend")},
    **{name.lower(): (name, _SEND_OBJECT) for name in _SENDS},
    "Recv": ("Recv", (*_RECEIVE, _STATUS)),
    "recv": ("Mprobe", (("buf", lib.RECEIVE_BUFFER, None), *_RECEIVE[1:], _STATUS)),
    "Irecv": ("Irecv", _RECEIVE),
    "Sendrecv": ("Sendrecv", (("sendbuf", lib.SEND_BUFFER), *_EXCHANGE)),
    "sendrecv": ("Isend", (("sendobj", lib.SEND_BUFFER), *_EXCHANGE)),
}

_REQUESTS = "requests", lib.REQUESTS
_ONE_STATUS, _STATUSES = ("status", lib.STATUSES, None), ("statuses", lib.STATUSES, None)
_COMPLETIONS: dict[str, _Parameters] = {
    **dict.fromkeys(("Wait", "Test"), (_ONE_STATUS,)),
    **dict.fromkeys(("Waitany", "Testany"), (_REQUESTS, _ONE_STATUS)),
    **dict.fromkeys(("Waitall", "Testall", "Waitsome", "Testsome"), (_REQUESTS, _STATUSES)),
    "Start": (),
    "Startall": (_REQUESTS,),
}

_WRAPPED = {
    MPI.Comm: (
        *("Isendrecv", "Isendrecv_replace"),
        *("Send_init", "Ssend_init", "Bsend_init", "Rsend_init", "Recv_init"),
        *("Sendrecv_replace", "Probe", "Mprobe", "irecv", "probe", "mprobe"),
        "Set_errhandler",  # To tell the program's calls from mpi4py's own.
    ),
    MPI.Message: ("Probe", "probe", "Recv", "recv", "Irecv"),
}

# By class and name, what was there before. The benchmark races against these.
mpi4pys_own: dict[type, dict[str, Any]] = {}


def replace_mpi4pys_methods() -> None:
    entry.learn_pickles(MPI.pickle, pickle.dumps, pickle.loads)
    uses_mprobe = getattr(vars(mpi4py).get("rc"), "recv_mprobe", True)  # A program may delete it.
    entry.learn_messages(MPI.Comm.recv, uses_mprobe, _number_types())
    for name, (function, parameters) in _MESSAGES.items():
        _replace(
            MPI.Comm, name, entry.make_message_method, MPI.Comm, function, _interned(parameters)
        )
    for cls in MPI.Request, MPI.Prequest:
        for name in list(vars(cls)):
            if name in _COMPLETIONS:
                _replace(cls, name, entry.make_request_method, cls, _interned(_COMPLETIONS[name]))
            elif name.lower().startswith(("wait", "test", "get_status")):
                _replace(cls, name, entry.wrap_method)
    for owner, names in _WRAPPED.items():
        for name in names:
            _replace(owner, name, entry.wrap_method)


def _replace(cls: type, name: str, make: Any, *details: object) -> None:
    method = mpi4pys_own.setdefault(cls, {})[name] = vars(cls)[name]
    function = getattr(method, "__func__", method)
    ours = update_wrapper(make(function, name, *details), function)
    entry.set_class_attribute(cls, name, ours if function is method else classmethod(ours))


def _interned(parameters: _Parameters) -> tuple[object, ...]:
    return tuple((sys.intern(name), *rest) for name, *rest in parameters)


def _number_types() -> tuple[tuple[int, int, int], ...]:
    """mpi4py goes by the format of the array's buffer."""
    arrays = [np.empty(1, code) for code in "?bBhHiIlLqQfdFD"]
    datatypes = [MPI.Datatype.fromcode(each.data.format) for each in arrays]
    return tuple(
        (array.dtype.num, array.itemsize, datatype.handle)
        for array, datatype in zip(arrays, datatypes, strict=True)
        if datatype
    )
