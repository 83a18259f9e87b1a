"""Prints what each form of message and wait gives, which must not depend on the launcher."""

import array
import collections
import inspect
import pickle
import threading
import time
import weakref

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
comm = WORLD.Dup()
RANK, SIZE = comm.Get_rank(), comm.Get_size()
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE
LENGTHS = 0, 3, 300_000
# It has no persistent collectives, and its Waitall hangs on a message that is too long.
IS_OPEN_MPI_4 = ("Open MPI", ()) < MPI.get_vendor() < ("Open MPI", (5,))
lines = []


def note(label, *values):
    shown = [
        (each.source, each.tag, each.Get_count(), each.Is_cancelled())
        if isinstance(each, MPI.Status)
        else each.sum()
        if isinstance(each, np.ndarray)
        else each
        for each in values
    ]
    lines.append(f"{RANK} {label} {shown}")


def own(length):
    return np.arange(length, dtype=float) + RANK


def blocking():
    MPI.Attach_buffer(bytearray(8 << 20))
    for length in LENGTHS:
        for name in "Send", "Ssend", "Bsend", "Rsend":
            request = comm.Irecv(got := np.zeros(length + 1), LEFT, 1)
            comm.Barrier()
            getattr(comm, name)(own(length), RIGHT, 1)
            request.Wait(status := MPI.Status())
            note(name, got, status)
        for source, tag in (LEFT, 2), (MPI.ANY_SOURCE, MPI.ANY_TAG):
            request = comm.Isend(own(length), RIGHT, 2)
            comm.Probe(source, tag, probed := MPI.Status())
            comm.Recv(got, source, tag, status)
            request.Wait()
            note("Recv", got, probed, status)
            comm.Barrier()
        request = comm.Isend(own(length), RIGHT, 3)
        comm.Mprobe(LEFT, 3, probed).Recv(got, status)
        request.Wait()
        note("Mrecv", got, probed, status)
    MPI.Detach_buffer()


def exchanges():
    for length in LENGTHS:
        for ends in (RIGHT, LEFT), (RANK, RANK), (MPI.PROC_NULL, MPI.PROC_NULL):
            status, got, kept = MPI.Status(), np.zeros(length), own(length)
            comm.Sendrecv(own(length), ends[0], 4, got, ends[1], 4, status)
            note("Sendrecv", got, status)
            comm.Sendrecv_replace(kept, ends[0], 5, ends[1], 5, status)
            note("Sendrecv_replace", kept, status)
    dest, source = RIGHT if RIGHT else MPI.PROC_NULL, LEFT if RANK else MPI.PROC_NULL
    column = MPI.DOUBLE.Create_vector(4, 1, 3).Commit()
    comm.Sendrecv_replace([kept := own(12), 1, column], dest, 6, source, 6, status)
    note("shift", kept.tolist(), status)
    comm.Recv(got, MPI.PROC_NULL, 0, status)
    note("from no one", status, comm.recv(source=MPI.PROC_NULL))
    note("objects", comm.sendrecv({"rank": RANK}, RIGHT, 7, source=LEFT, status=status), status)


def finish_by(name, requests):
    statuses = [MPI.Status() for _ in requests]
    if name == "Wait":
        return [each.Wait() for each in requests]
    if name == "Waitall":
        return MPI.Request.Waitall(requests, statuses), statuses[0].source
    if name == "Waitany":
        return sorted(iter(lambda: MPI.Request.Waitany(requests), MPI.UNDEFINED))
    return sorted(
        each for some in iter(lambda: MPI.Request.Waitsome(requests), None) for each in some
    )


def waits():
    for name in "Wait", "Waitall", "Waitany", "Waitsome":
        for pairs in 1, 20:
            got = np.zeros((pairs, 5000))
            requests = [comm.Irecv(got[n], LEFT, n) for n in range(pairs)]
            time.sleep(0.06 * (RANK == pairs == 1))
            requests += [MPI.Request(), *(comm.Isend(own(5000), RIGHT, n) for n in range(pairs))]
            note(name, finish_by(name, requests), got, any(requests))
        sent = own(3)
        lasting = [comm.Recv_init(got[0], LEFT, 8), comm.Send_init(sent, RIGHT, 8)]
        for turn in range(4):
            if turn == 2 and not IS_OPEN_MPI_4:
                lasting.append(comm.Allreduce_init(sent, got[1, :3]))
            time.sleep(0.06 * (RANK == turn % 2 == 1))
            MPI.Prequest.Startall(lasting)
            note(f"persistent {name}", finish_by(name, lasting), got, all(lasting))
        if name != "Waitall":  # MPIs differ in the status of an inactive request.
            note("inactive", finish_by(name, lasting))
        for each in lasting:
            each.Free()


def generalized():
    if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
        request = MPI.Grequest.Start(lambda status: status.Set_tag(9))
        threading.Timer(0.1, MPI.Grequest(request).Complete).start()
        request.Wait(status := MPI.Status())
        note("generalized", status.tag)
    request = comm.Irecv(np.zeros(1), LEFT, 10)
    request.Cancel()
    request.Wait(status := MPI.Status())
    note("cancelled", status.Is_cancelled())


def error_of(call, *arguments):
    try:
        call(*arguments)
    except MPI.Exception as error:
        return error.Get_error_class()


def errors():
    """They go to the handler of the message's communicator, and not to another's."""
    WORLD.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    MPI.COMM_SELF.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    small, large = np.zeros(1), own(3)
    request = comm.Isend(large, RIGHT, 11)
    note("too long", error_of(comm.Recv, small, LEFT, 11))
    request.Wait()
    note("too long", error_of(comm.Sendrecv, large, RIGHT, 12, small, LEFT, 12))
    note("no such rank", error_of(comm.Send, small, SIZE), error_of(comm.Probe, SIZE))
    note("no such rank", error_of(comm.Sendrecv, small, SIZE, 13, large, LEFT, 13))
    note("bad tag", error_of(comm.Sendrecv_replace, small, RIGHT, -7, LEFT, 13))
    comm.Barrier()
    note("afterwards", comm.sendrecv(RANK, RIGHT, 13, source=LEFT, recvtag=13))
    WORLD.Set_errhandler(MPI.ERRORS_RETURN)
    MPI.COMM_SELF.Set_errhandler(MPI.ERRORS_RETURN)
    comm.Send(large, RIGHT, 14)
    note("too long", error_of(comm.Irecv(small, LEFT, 14).Wait))
    note("too long", error_of(comm.Sendrecv, large, RIGHT, 15, small, LEFT, 15))
    if not IS_OPEN_MPI_4:
        comm.Send(large, RIGHT, 17)
        error = error_of(
            MPI.Request.Waitall, [comm.Irecv(small, LEFT, 17)], [status := MPI.Status()]
        )
        note("one too long", error, MPI.Get_error_class(status.error))
    note("no such rank", error_of(comm.Sendrecv, small, SIZE, 16, large, LEFT, 16))
    note("afterwards", comm.sendrecv(RANK, RIGHT, 16, source=LEFT, recvtag=16))


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except MPI.Exception as error:
        return error.Get_error_class()
    except Exception as error:
        return repr(error)


class Subarray(np.ndarray):
    pass


def specifications():
    """Each gives a new one, to send and to receive."""
    pair, empty = MPI.DOUBLE.Create_contiguous(2).Commit(), MPI.INT.Create_contiguous(0).Commit()
    for dtype in *"?bBhHiIlLqQefdFD", ">f8", "S1", "U2", "M8[s]", "i4,f4":
        yield lambda dtype=dtype: np.arange(6).astype(dtype)
    yield from (
        lambda: np.array(3.0),
        lambda: own(6).reshape(2, 3).T,
        lambda: own(6)[::2],
        lambda: own(6).view(Subarray),
        lambda: pickle.loads(pickle.dumps(own(6))),
        lambda: np.frombuffer(bytes(48)),
        lambda: np.frombuffer(bytearray(49), offset=1),
        lambda: bytearray(b"abc"),
        lambda: array.array("i", [1, 2]),
        lambda: None,
        lambda: 7,
        lambda: [],
        lambda: [None, 0, MPI.BYTE],
        lambda: (own(6), MPI.FLOAT),
        lambda: [own(5), pair],
        lambda: [own(0), pair],
        lambda: [own(6)[::2], MPI.DOUBLE],
    )
    counts = None, 0, 2, np.int32(2), True, -1, 2.0, (2, 1), [None, 1], "d"
    types = None, MPI.DOUBLE, MPI.BYTE, pair, empty, "f", 5
    rests = [(), (1, 1, MPI.INT, 1), (MPI.DATATYPE_NULL,), *((each,) for each in counts + types)]
    rests += [(count, datatype) for count in counts for datatype in types]
    rests += [
        (count, displacement, datatype)
        for count in (None, 0)
        for displacement in (None, 0, 1, 3, 6, 7, -1, 1 << 70)
        for datatype in types
    ]
    for rest in rests:
        yield lambda rest=rest: [own(6), *rest]


def buffers():
    alone, status = MPI.COMM_SELF, MPI.Status()
    for number, make in enumerate(specifications()):
        room = np.zeros(256, np.uint8)
        sent = outcome(alone.Sendrecv, make(), 0, 0, room, 0, 0, status)
        note(f"sent {number}", sent, status, room.tobytes().hex()[:96])
        given, count = make(), 0 if sent else status.Get_count()
        source = np.arange(count, dtype=np.uint8)
        got = outcome(alone.Sendrecv, source, 0, 0, given, 0, 0, status)
        memory = given[0] if isinstance(given, list | tuple) and given else given
        note(f"received {number}", got, status, isinstance(memory, np.ndarray) and memory.tobytes())
        note(f"to no one {number}", outcome(alone.Send, make(), MPI.PROC_NULL))


def arguments():
    alone, got, status = MPI.COMM_SELF, np.zeros(3), MPI.Status()
    alone.Sendrecv(recvbuf=got, status=status, sendtag=5, dest=np.int64(0), sendbuf=own(3))
    note("keywords", got, status)
    request = alone.Isend(**{"".join("buf"): own(2), "dest": False, "tag": 6.5})
    note("keywords", alone.Recv(status=status, buf=got), status, request.Wait(status=None))
    note("keywords", alone.sendrecv(dest=0, sendobj=[1], status=status), status)
    for name in "Send", "Isend", "Recv", "Irecv", "Sendrecv", "send", "isend", "sendrecv":
        method = getattr(alone, name)
        note(name, inspect.signature(method), method.__doc__, outcome(method))
        note(name, [outcome(method, got, peer) for peer in (None, "0", 1 << 31, 1 << 70, 5)])
        note(name, outcome(method, got, 0, bad=1), outcome(method, got, 0, dest=0, source=0))
        note(name, outcome(method, *[got] * 8))
    note("status", outcome(alone.Recv, got, 0, 0, 1), outcome(MPI.Request().Wait, 1))
    note("status", outcome(alone.sendrecv, 1, 0, status=1), alone.iprobe())
    note("no such rank", outcome(alone.sendrecv, 1, MPI.PROC_NULL, source=5))
    note("no such rank", outcome(alone.recv, source=5), outcome(alone.recv, tag="1"))
    note("no pickle", outcome(alone.send, threading.Lock(), 0), alone.send(own, MPI.PROC_NULL))


def lists():
    alone = MPI.COMM_SELF
    for name in "Waitall", "Testall", "Waitsome", "Testsome", "Waitany", "Testany":
        method = getattr(MPI.Request, name)
        note(name, method([]), method([MPI.Request()]), outcome(method, [1]), outcome(method, 1))
        for kind, count in (list, 2), (tuple, 1), (collections.deque, 1), (list, 0), (list, 200):
            statuses = [MPI.Status() for _ in range(count)]
            requests = kind([MPI.Request()] * (count // 2) + [alone.Irecv(np.zeros(3), 0, 4)])
            early = name.startswith("Test") and method(requests)
            alone.Send(own(2), 0, 4)
            given = MPI.Status() if name.endswith("any") else statuses
            result = method(requests, given)
            note(name, early, result, any(requests), len(statuses))
            shown = len(requests) - 1 if name.endswith("all") else 0
            note(name, given if name.endswith("any") else statuses[shown])


def lifetimes():
    alone = MPI.COMM_SELF
    for finish in MPI.Request.Wait, MPI.Request.wait, lambda each: MPI.Request.Waitall([each]):
        given = [[np.zeros(9000), MPI.DOUBLE], [own(9000), MPI.DOUBLE]]
        alive = [weakref.ref(each[0]) for each in given]
        requests = alone.Irecv(given[0], 0), alone.Isend(given[1], 0)
        for each in given:
            each.clear()
        note("kept", type(requests[0]), [each() is not None for each in alive])
        note("released", list(map(finish, requests)), [each() is None for each in alive])


def subclasses():
    calls = []

    class Counting(type(comm)):
        def Isend(self, *arguments):
            calls.append("Isend")
            return super().Isend(*arguments)

        def recv(self, *arguments, **keywords):
            calls.append("recv")
            return super().recv(*arguments, **keywords)

    class Tagged(MPI.Request):
        pass

    counting, got = Counting(comm), np.zeros(2)
    requests = [Tagged(counting.Isend(own(2), RIGHT, 20)), counting.Irecv(got, LEFT, 20)]
    note("subclass", Tagged.Waitall(requests), got, requests[0].Testall(requests))
    note("subclass", counting.sendrecv(RANK, RIGHT, 21, None, LEFT, 21), calls)


def objects():
    MPI.Attach_buffer(bytearray(1 << 20))
    for name in "send", "ssend", "bsend", "isend", "issend", "ibsend":
        request = comm.irecv(bytearray(1 << 17), LEFT, 22)
        sending = getattr(comm, name)({"array": own(9000)}, RIGHT, 22)
        note(
            name, request.wait(status := MPI.Status())["array"], status, sending and sending.wait()
        )
    MPI.Detach_buffer()
    numbers = 0, 255, 256, 65535, 65536, -1, 2**31 - 1, 2**31, -(2**31), 2**70, True, -0.0, np.nan
    for MPI.pickle.PROTOCOL in 2, 4, -1, None:
        for number in numbers:
            request = comm.isend(number, RIGHT, 25)
            comm.Recv(got := bytearray(32), LEFT, 25)
            note(
                "pickle",
                got.hex(),
                request.wait(),
                comm.sendrecv(number, RIGHT, 26, None, LEFT, 26),
            )
    for raw in b"", b"no pickle":
        request = comm.Isend(raw, RIGHT, 27)
        note("raw", outcome(comm.recv, None, LEFT, 27, status), status, request.Wait())
    MPI.pickle.__init__(lambda value: repr(value).encode(), lambda data: data.tobytes().decode())
    note("own pickle", comm.sendrecv([RANK], RIGHT, 23, source=LEFT, recvtag=23))
    MPI.pickle.__init__(repr)
    note("no bytes", outcome(comm.send, 1, RIGHT))
    MPI.pickle.__init__()


def threads():
    """A wait lets other threads run."""
    if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
        threading.Timer(0.05, comm.Send, (own(3), RANK, 24)).start()
        comm.Recv(got := np.zeros(3), RANK, 24)
        note("from a thread", got)


STEPS = (
    *(blocking, exchanges, waits, generalized, errors),
    *(buffers, arguments, lists, lifetimes, subclasses, objects, threads),
)
for step in STEPS:
    step()
    comm.Barrier()
everyones = WORLD.gather(lines)
if RANK == 0:
    print("\n".join(line for each in everyones for line in each))
