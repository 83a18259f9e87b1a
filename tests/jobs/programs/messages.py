"""Prints what each form of message and wait gives, which must not depend on the launcher."""

import threading
import time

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


for step in blocking, exchanges, waits, generalized, errors:
    step()
    comm.Barrier()
everyones = WORLD.gather(lines)
if RANK == 0:
    print("\n".join(line for each in everyones for line in each))
