"""The options with which the planning tools describe a job without starting it."""

import argparse
import re

from hccl_mpi.result_codes import InputError
from hccl_mpi.topology import Topology
from hccl_mpi.topology.rank_table import load_rank_table

MAX_RANKS = 1 << 20
DEFAULT_RANKS = 8
_HOSTS_TERM = re.compile(r"\s*(?:([0-9]{1,18})\s*[x*\N{MULTIPLICATION SIGN}]\s*)?([0-9]{1,18})\s*")


def add_shape_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("shape of the job")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--ranks", type=int, metavar="N", help="N ranks on one host")
    source.add_argument(
        "--hosts", metavar="SIZES", help="ranks on each host: 3,2,1, or 512x8 for 512 hosts of 8"
    )
    source.add_argument("--rank-table", metavar="FILE", help="an HCCL rank table")
    group.add_argument("--cyclic", action="store_true", help="deal the ranks round the hosts")
    group.add_argument("--pods", type=int, metavar="N", help="share the hosts among N super pods")
    group.add_argument("--dies", type=int, metavar="N", help="share each host's ranks among N dies")


def shape_given(arguments: argparse.Namespace) -> bool:
    values = arguments.ranks, arguments.hosts, arguments.rank_table
    return _refined(arguments) or any(value is not None for value in values)


def topology_from(arguments: argparse.Namespace) -> Topology:
    """The shape that the options describe; by default DEFAULT_RANKS ranks on one host."""
    if arguments.rank_table is not None:
        if _refined(arguments):
            raise InputError("--cyclic, --pods and --dies cannot change a --rank-table")
        return load_rank_table(arguments.rank_table)
    if arguments.hosts is not None:
        sizes = _host_sizes(arguments.hosts)
    else:
        ranks = DEFAULT_RANKS if arguments.ranks is None else arguments.ranks
        sizes = [_within("--ranks", ranks, MAX_RANKS, "the limit")]
    pods = _within("--pods", arguments.pods, len(sizes), "the number of hosts")
    dies = _within("--dies", arguments.dies, max(sizes), "the ranks on the largest host")
    seats = [(position, host) for host, size in enumerate(sizes) for position in range(size)]
    if arguments.cyclic:
        seats.sort()
    return Topology.from_hosts(
        [host for _, host in seats],
        pods=[host * pods // len(sizes) for _, host in seats],
        dies=[position * dies // sizes[host] for position, host in seats],
    )


def _refined(arguments: argparse.Namespace) -> bool:
    return arguments.cyclic or arguments.pods is not None or arguments.dies is not None


def _within(option: str, value: int | None, highest: int, meaning: str) -> int:
    if value is None:
        return 1
    if not 1 <= value <= highest:
        raise InputError(f"{option} must be from 1 to {highest} ({meaning}), not {value}")
    return value


def _host_sizes(text: str) -> list[int]:
    sizes: list[int] = []
    total = 0
    for term in text.lower().split(","):
        found = _HOSTS_TERM.fullmatch(term)
        hosts, size = (int(found[1] or 1), int(found[2])) if found else (0, 0)
        if not hosts * size:
            raise InputError(
                f"--hosts: {term!r} is neither a positive number of ranks, such as 3, "
                "nor hosts by ranks, such as 512x8"
            )
        total += hosts * size
        if total > MAX_RANKS:
            raise InputError(f"--hosts describes more than the limit of {MAX_RANKS} ranks")
        sizes += [size] * hosts
    return sizes
