"""The default group is ours, and a Gloo group of the same ranks gives the independent answers."""

import os

import pytest
import torch
import torch.distributed as dist

import hccl_mpi.torch  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def ours():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("hccl_mpi")
    yield dist.group.WORLD
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="session")
def gloo(ours):
    return dist.new_group(backend="gloo")


@pytest.fixture
def rank(ours):
    return ours.rank()


@pytest.fixture
def size(ours):
    return ours.size()
