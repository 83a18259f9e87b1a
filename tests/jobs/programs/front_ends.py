"""Makes a modelled call through a Python object or through MPI's C functions. Either raises
`MPI.Exception`, and returns None or a request. `draw` picks the values that MPI ignores."""

import ctypes

import numpy as np
from modelled_calls import Absent, Buffer
from mpi4py import MPI

LIBRARY = ctypes.CDLL(MPI.__file__)
HAS_PERSISTENT_CALLS = hasattr(LIBRARY, "MPI_Barrier_init")
FORMS = "blocking", "nonblocking", "persistent"
HANDLE = np.dtype(f"u{MPI._sizeof(MPI.Datatype)}")


def name_of(method, form):
    return {"nonblocking": f"I{method.lower()}", "persistent": f"{method}_init"}.get(form, method)


def through_python(comm, call, form, draw):
    def spec(buffer):
        if isinstance(buffer, Absent):
            if buffer.is_in_place:
                return MPI.IN_PLACE
            if call.method == "Exscan":  # mpi4py reads this one.
                return np.empty(call.counts[0], "i")
            return draw.choice([None, "junk", np.ones(1)])
        array, counts, (datatype, _, extent) = buffer.memory, buffer.counts, buffer.layout
        if buffer.form == "w":
            starts = [4 * extent * start for start in buffer.starts]
            return [array, counts, starts, [datatype] * len(counts)]
        if buffer.form == "v":
            return [array, counts, buffer.starts, datatype]
        return [array, datatype] if call.op is not None else [array, counts[0], datatype]

    listed = [call.counts] if call.method == "Reduce_scatter" else []
    ops = [] if call.op is None else [call.op]
    method = getattr(comm, name_of(call.method, form))
    return method(*map(spec, call.buffers), *listed, *ops, *call.roots)


def call_c(name, *arguments):
    """Each argument is an array, or fits a machine word."""
    words = (
        each.ctypes.data if isinstance(each, np.ndarray) else getattr(each, "address", each)
        for each in arguments
    )
    if code := getattr(LIBRARY, f"MPI_{name}")(*map(ctypes.c_void_p, words)):
        raise MPI.Exception(code)


def through_c(comm, call, form, draw):
    name = name_of(call.method, form)
    is_large = draw.random() < 0.3 and hasattr(LIBRARY, f"MPI_{name}_c")
    integer = "i8" if is_large else "i4"

    def junk(null=0):
        return draw.choice([null, 0x1230])

    def words(buffer):
        if isinstance(buffer, Absent):
            if call.goes_to_mpi:  # MPIs read some of what they should ignore.
                harmless = words(Buffer([0] * 64, buffer.form, draw=draw))
                address = np.empty(call.choice.count, "i")
                return int(MPI.IN_PLACE) if buffer.is_in_place else address, *harmless[1:]
            address = int(MPI.IN_PLACE) if buffer.is_in_place else junk()
            counts = [junk(), junk()] if buffer.form else [draw.choice([0, -7, 1 << 30])]
            return address, *counts, junk(0 if buffer.form == "w" else MPI.DATATYPE_NULL.handle)
        datatype, _, extent = buffer.layout
        counts, starts = np.array(buffer.counts, integer), np.array(buffer.starts, integer)
        if buffer.form == "w":
            datatypes = np.full(len(counts), datatype.handle, "u8").astype(HANDLE)
            return buffer.memory, counts, 4 * extent * starts, datatypes
        return (
            buffer.memory,
            *((counts, starts) if buffer.form else buffer.counts[:1]),
            datatype.handle,
        )

    if call.op is None:
        arguments = [word for buffer in call.buffers for word in words(buffer)]
    else:
        count = (
            np.array(call.counts, integer) if call.method == "Reduce_scatter" else call.counts[0]
        )
        addresses = [words(buffer)[0] for buffer in call.buffers]
        arguments = [*addresses, count, MPI.INT.handle, call.op.handle]
    request = RequestInC(arguments)
    last = {"nonblocking": [request.slot], "persistent": [MPI.INFO_NULL.handle, request.slot]}
    call_c(name + "_c" * is_large, *arguments, *call.roots, comm.handle, *last.get(form, []))
    return None if form == "blocking" else request


class RequestInC:
    """With the methods of mpi4py's."""

    def __init__(self, in_use):
        self.slot, self._in_use, self._status = np.zeros(1, "u8"), in_use, np.zeros(8, "u8")

    def Start(self):
        call_c("Start", self.slot)

    def Wait(self):
        call_c("Wait", self.slot, self._status)

    def Test(self):
        call_c("Test", self.slot, flag := np.zeros(1, "i"), self._status)
        return bool(flag[0])

    def Free(self):
        call_c("Request_free", self.slot)
