"""Legal things at the edges of a process's life, on two ranks: `python process_life.py NAME`."""

import os
import sys
import time

import numpy as np


def started():
    from mpi4py import MPI

    return MPI, MPI.COMM_WORLD


def collectives_in_a_globals_finalizer():
    MPI, world = started()

    ones = np.ones((2, 9))

    class Last:
        def __del__(self, world=world, in_place=MPI.IN_PLACE, values=ones, write=os.write):
            world.Allreduce(in_place, values[:, ::2])
            world.Bcast(values)
            write(1, b"done\n" * int(values[0, 0] == world.allreduce(1)))

    globals()["last"] = Last()


def a_collective_in_an_early_callback_of_finalize():
    from mpi4py import MPI

    import hccl_mpi

    def callback(*_):
        comm.Allreduce(MPI.IN_PLACE, total := np.ones(1))
        assert total == comm.allreduce(1) == 2
        print("done")

    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=callback), 1)
    comm = hccl_mpi.Comm(MPI.COMM_WORLD)
    comm.Barrier()
    MPI.Finalize()


def a_call_on_a_communicator_from_a_callback_of_its_free():
    MPI, world = started()
    import hccl_mpi

    def callback(comm, *_):
        answers.append(comm.allgather(1))
        return 1

    comm, answers = hccl_mpi.Comm(world).Dup(), []
    comm.Set_attr(MPI.Comm.Create_keyval(callback, callback), 1)
    comm.Dup().Free()  # The copy is older than our own attribute, so MPI deletes it afterwards.
    comm.Free()
    assert answers == [[1, 1]] * 3
    print("done")


def a_call_on_comm_self_from_a_callback_of_finalize():
    MPI, world = started()
    import hccl_mpi

    def callback(*_):
        answers.append([*alone.allgather(1), alone.sendrecv(1, 0)])

    hccl_mpi.Comm(world)
    alone, answers = MPI.COMM_SELF, []
    for _ in range(2):
        alone.Set_attr(MPI.Comm.Create_keyval(delete_fn=callback), 1)
    alone.sendrecv(1, 0)
    MPI.Finalize()
    assert answers == [[1, 1]] * 2
    print("done")


def children_forked_during_calls():
    import multiprocessing

    MPI, world = started()
    shared, spare = world.empty(1000), [world.Dup() for _ in range(2)]
    shared[:] = 7

    def child():
        seen = shared.sum()
        shared[:] = 0
        spare.clear()
        os._exit(int(seen != 7000))

    requests = [world.Iallreduce(MPI.IN_PLACE, np.zeros(1 << 20)) for _ in range(10)]
    for _ in range(5):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
    MPI.Request.Waitall(requests)
    assert (shared == 7).all()
    print("done")


def a_forked_child_that_raises():
    _, world = started()
    if not (pid := os.fork()):
        sys.excepthook(ValueError, ValueError("only the child's"), None)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1
    assert world.allreduce(1) == 2
    print("done")


def only_one_rank_imports_mpi4py():
    import ctypes

    library = ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)
    library.MPI_Init(None, None)
    if (os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]) == "0":
        assert started()[1].Get_size() == 2
    library.MPI_Finalize()
    print("done")


def set_up_times_out():
    from mpi4py import MPI

    import hccl_mpi

    if MPI.COMM_WORLD.rank == 0:
        hccl_mpi.Comm(MPI.COMM_WORLD, timeout=0.2)
    time.sleep(60)


def a_rank_is_too_late_for_set_up():
    from mpi4py import MPI

    import hccl_mpi

    MPI.COMM_WORLD.Barrier()
    time.sleep(MPI.COMM_WORLD.rank)
    try:
        hccl_mpi.Comm(MPI.COMM_WORLD, timeout=None if MPI.COMM_WORLD.rank else 0.2)
    except hccl_mpi.CollectiveTimeout:
        assert hccl_mpi.Comm(MPI.COMM_WORLD).allreduce(1) == 2
        print("done")


def only_a_session():
    import mpi4py

    mpi4py.rc.initialize = False
    from mpi4py import MPI

    import hccl_mpi

    for _ in range(2):
        session = MPI.Session.Init()
        group = session.Create_group("mpi://WORLD")
        comm = hccl_mpi.Comm(MPI.Intracomm.Create_from_group(group))
        comm.Allreduce(MPI.IN_PLACE, total := np.ones(9999))
        comm.Iallreduce(MPI.IN_PLACE, total).Wait()
        assert (total == 4).all() and comm.stats().calls
        comm.Free()
        group.Free()
        session.Finalize()
        time.sleep(0.15)  # The watchdog goes on.
    print("done")


def no_thread_can_start():
    import threading

    threading.stack_size(1 << 46)
    MPI, world = started()
    import ctypes

    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    if world.rank == 0:
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 46))
        libc.pthread_setattr_default_np(attributes)
    import hccl_mpi

    comm = hccl_mpi.Comm(world, engine="aicpu")
    comm.Allreduce(MPI.IN_PLACE, total := np.ones(1 << 18))
    MPI.Request.Waitall([comm.Iallreduce(MPI.IN_PLACE, total)])
    assert (total == 4).all()
    print("done")


def spawned(MPI, world):
    """The intercommunicator, on both sides."""
    return MPI.Comm.Get_parent() or world.Spawn(sys.executable, sys.orig_argv[1:], 1)


def a_merged_child_ends_before_its_parent():
    MPI, world = started()
    import hccl_mpi

    is_child = bool(MPI.Comm.Get_parent())
    bridge = spawned(MPI, world)
    merged = hccl_mpi.Comm(bridge.Merge(is_child))
    _, child = merged.allgather(os.getpid())
    merged.Free()
    bridge.Disconnect()
    if not is_child:
        while os.path.exists(f"/proc/{child}/fd/0"):
            time.sleep(0.01)
        print("done\ndone")


def a_spawning_rank_raises():
    MPI, world = started()
    is_child = bool(MPI.Comm.Get_parent())
    bridge = spawned(MPI, world)
    if is_child:
        bridge.recv()
    raise ValueError("the parent's")


globals()[sys.argv[1]]()
