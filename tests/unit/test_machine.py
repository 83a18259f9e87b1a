import math
import os

import pytest

from hccl_mpi.native import lib
from hccl_mpi.runtime.machine import (
    CPU_QUOTA,
    DEDICATED,
    OVERSUBSCRIBED,
    Share,
    has_spare_core,
    memory_limit,
    own_share,
    wait_policy,
)
from hccl_mpi.runtime.network import own_network
from hccl_mpi.runtime.shared_memory import usual_ring_bytes


def version_1(home, quota):
    return {f"{home}/cpu.cfs_quota_us": f"{quota}\n", f"{home}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("", {}, math.inf),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/job/a:b", {"job/a:b/cpu.max": "400000 100000", "job/cpu.max": "50000 25000"}, 2),
        ("0::/job", {"other/cpu.max": "100000 100000"}, math.inf),
        ("4:cpu,cpuacct:/job\n3:memory:/job", version_1("cpu,cpuacct/job", 300000), 3),
        ("4:cpu:/job", version_1("cpu/job", -1), math.inf),
        ("4:cpuset:/job", version_1("cpuset/job", 100000), math.inf),
        # A container sees its own group as the root, under the host's name.
        ("4:cpu:/docker/1234", version_1("cpu", 50000), 0.5),
    ],
)
def test_the_quota_is_the_tightest_on_the_way_up(tmp_path, groups, files, quota):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": f"{groups}\n", **tree}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    share = own_share(tmp_path)
    assert (share.quota, share.cores) == (quota, os.sched_getaffinity(0))


def rank(cores, cgroup="job", quota=math.inf):
    return Share("kernel", frozenset(cores), cgroup, quota)


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([rank([0]), rank([1])], DEDICATED),
        ([rank([0]), rank([0])], OVERSUBSCRIBED),
        ([rank(range(4))] * 4, DEDICATED),
        ([rank(range(4))] * 5, OVERSUBSCRIBED),
        ([rank(range(64), quota=2)] * 2, DEDICATED),
        ([rank(range(64), quota=2)] * 3, CPU_QUOTA),
        ([rank(range(2), quota=2)] * 3, OVERSUBSCRIBED),
        ([rank(range(64), "a", 1), rank(range(64), "b", 1)], DEDICATED),
    ],
)
def test_the_wait_policy_follows_ranks_per_usable_core(ranks, expected):
    assert wait_policy(ranks) == expected


@pytest.mark.parametrize(
    ("cores", "expected"),
    [
        ([{0}, {1, 2}], False),
        ([{0, 1}, {0, 1}], False),
        ([{0, 1}, {2}], True),
        ([{0, 1, 2}] * 2, True),
    ],
)
def test_a_spare_core_is_one_that_this_rank_may_use_and_no_other_needs(cores, expected):
    shares = [Share("kernel", frozenset(each), "", math.inf) for each in cores]
    assert has_spare_core(shares[0], shares) == expected


def test_tasks_below_one_limited_cgroup_share_its_limits(tmp_path):
    job = tmp_path / "sys/fs/cgroup/job"
    job.mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (job / "cpu.max").write_text("100000 100000")
    (job / "memory.max").write_text("1048576\n")
    shares = []
    for task in range(2):
        (tmp_path / "proc/self/cgroup").write_text(f"0::/job/task{task}\n")
        shares.append(own_share(tmp_path)._replace(cores=frozenset(range(8))))
    assert wait_policy(shares) == CPU_QUOTA
    assert memory_limit(tmp_path) == 1 << 20


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (100, False)),
        ({"net/eno7/speed": "1000", "net/docker7/speed": "10000"}, (1, False)),
        ({"net/eno7/speed": "1000", "net/eno8/speed": "-1"}, (100, False)),
        ({"net/eno7/speed": "25000", "infiniband/a/ports/1/state": "1: DOWN"}, (25, False)),
        (
            {"infiniband/a/ports/1/state": "4: ACTIVE", "infiniband/a/ports/1/rate": "200 Gb/sec"},
            (200, True),
        ),
    ],
)
def test_the_network_is_that_of_the_fastest_real_link(tmp_path, files, expected):
    for name, text in files.items():
        (path := tmp_path / "sys/class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.with_name("operstate").write_text("up")
        if "eno" in name:
            path.with_name("device").mkdir()
    assert own_network(tmp_path) == expected


@pytest.mark.parametrize("ranks", [34, 64, 128, 170])
def test_a_rank_of_a_large_host_shares_4_mib_at_most(ranks):
    assert lib.hccl_segment_bytes(ranks, usual_ring_bytes(ranks)) <= 4 << 20
