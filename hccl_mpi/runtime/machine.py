"""How many cores the ranks of one machine have between them, which decides how they wait."""

import math
import os
from collections.abc import Iterator, Sequence

from hccl_mpi.records import NamedTuple

# Not pathlib's, whose import would add to the start of every compiled program.
Path = str | os.PathLike[str]


class Share(NamedTuple):
    """One rank's claim on its machine. Containers and namespaces share a `kernel`."""

    kernel: str
    cores: frozenset[int]
    cgroup: str  # The one that sets the quota. Ranks below it share that.
    quota: float  # In cores.


class WaitPolicy(NamedTuple):
    """After how long without progress a wait starts to yield, and to sleep."""

    yield_after_ns: int
    sleep_after_ns: int


DEDICATED = WaitPolicy(30_000, 50_000_000)
OVERSUBSCRIBED = WaitPolicy(0, 20_000_000)
# Under a quota a spinning rank uses up its peers' time even when it yields.
CPU_QUOTA = WaitPolicy(0, 100_000)


def random_name() -> int:
    """A positive number of 62 bits that no other process draws."""
    return int.from_bytes(os.urandom(8)) >> 2 or 1


def own_share(root: Path = "/") -> Share:
    quota, cgroup = min(_cpu_limits(root), default=(math.inf, ""))
    kernel = read_word(f"{root}/proc/sys/kernel/random/boot_id")
    return Share(kernel, frozenset(os.sched_getaffinity(0)), cgroup, quota)


def memory_limit(root: Path = "/") -> int:
    """The bytes that this process could hold at most."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for home in _cgroups(root, "memory"):
        word = read_word(f"{home}/memory.max") or read_word(f"{home}/memory.limit_in_bytes")
        limits += [int(word)] if word.isdigit() else []
    return min(limits)


def wait_policy(shares: Sequence[Share]) -> WaitPolicy:
    """For the ranks of one kernel."""
    cores = len(frozenset[int]().union(*(share.cores for share in shares)))
    quota = sum({share.cgroup: share.quota for share in shares}.values())
    if quota < min(cores, len(shares)):
        return CPU_QUOTA
    return OVERSUBSCRIBED if len(shares) > cores else DEDICATED


def has_spare_core(own: Share, shares: Sequence[Share]) -> bool:
    """Whether a second thread of this rank can run while all ranks of its kernel do."""
    rivals = sum(not own.cores.isdisjoint(share.cores) for share in shares)
    return len(own.cores) > rivals and wait_policy(shares) == DEDICATED


def cores_for_one_rank(own: Share, shares: Sequence[Share]) -> int:
    """At least one. Ranks divide each core that they may run on, and each quota, evenly."""
    neighbours = [share for share in shares if share.kernel == own.kernel]
    cores = sum(1 / sum(core in share.cores for share in neighbours) for core in own.cores)
    quota = own.quota / sum(share.cgroup == own.cgroup for share in neighbours)
    return max(1, int(round(min(cores, quota), 6)))


def read_word(path: Path) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def _cgroups(root: Path, controller: str) -> Iterator[str]:
    """The directories of this process's cgroup and of those above it, in either version."""
    for line in read_word(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            names = [f"{root}/sys/fs/cgroup/{controllers}", *filter(None, path.split("/"))]
            yield from ("/".join(names[:depth]) for depth in range(len(names), 0, -1))


def _cpu_limits(root: Path) -> Iterator[tuple[float, str]]:
    for home in _cgroups(root, "cpu"):
        words = read_word(f"{home}/cpu.max").split() or [
            read_word(f"{home}/cpu.cfs_quota_us"),
            read_word(f"{home}/cpu.cfs_period_us"),
        ]
        if all(word.isdigit() for word in words):
            # Containers see their own cgroups under one path, so the inode tells them apart.
            yield int(words[0]) / int(words[1]), str(os.stat(home).st_ino)
