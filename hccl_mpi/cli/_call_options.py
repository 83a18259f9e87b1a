"""The options with which the planning tools describe a call."""

import argparse
import os
import re
import runpy

from hccl_mpi.cli import add_load_argument, files_to_load
from hccl_mpi.cli._shape_options import add_shape_arguments, topology_from
from hccl_mpi.executors import Call
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.call import DEFAULT_BUFFER_SIZE
from hccl_mpi.schedule.collectives import collective_named
from hccl_mpi.selection import Decision, parse_algo, select
from hccl_mpi.selection.tuning import FIGURES, UNSIZED, Tuning, load_tuning
from hccl_mpi.topology.profile import Profile

_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def byte_size(text: str) -> int:
    """An argparse type. As in nccl-tests, K, M, G and T are powers of 1024."""
    found = _SIZE.fullmatch(text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 32K or 4MiB")
    return round(float(found[1]) * (1 << 10 * " kmgt".index((found[2] or " ").lower())))


def load_algorithms(arguments: argparse.Namespace) -> None:
    for path in files_to_load(arguments):
        runpy.run_path(path)


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collective", help="such as Allreduce")
    parser.add_argument(
        "nbytes",
        nargs="?",
        type=byte_size,
        default="4M",
        help="the whole vector, all blocks together, such as 32K (default: 4M)",
    )
    parser.add_argument("--root", type=int, default=0)
    parser.add_argument(
        "--algo", default=os.environ.get("HCCL_ALGO", ""), help="as algo= (default: $HCCL_ALGO)"
    )
    parser.add_argument("--strict", action="store_true", help="sum in rank order")
    parser.add_argument("--links", choices=("auto", "p2p"), default="auto")
    parser.add_argument("--single-copy", action="store_true", help="peers' memory can be read")
    parser.add_argument(
        "--oversubscribed", "--crowded", action="store_true", help="more ranks than cores"
    )
    parser.add_argument(
        "--buffer-size", type=byte_size, default=DEFAULT_BUFFER_SIZE, metavar="BYTES"
    )
    machine = parser.add_argument_group("the machine to plan for")
    machine.add_argument("--tuning", metavar="FILE", help="as tuning=")
    machine.add_argument("--gbits", type=float, metavar="RATE", help="each host's link, in Gbit/s")
    machine.add_argument("--latency", type=float, metavar="US", help="in microseconds")
    add_load_argument(parser)
    add_shape_arguments(parser)


def decision_from(arguments: argparse.Namespace) -> Decision:
    load_algorithms(arguments)
    collective = collective_named(arguments.collective)
    sized = arguments.nbytes and collective not in UNSIZED
    topology = topology_from(arguments)
    tuning = None if arguments.tuning is None else load_tuning(os.path.expanduser(arguments.tuning))
    if tuning:
        tuning.check_job(arguments.tuning, topology, topology.size)
    shared = arguments.links == "auto" and topology.host_count < topology.size
    call = Call(
        collective,
        topology,
        1 << (arguments.nbytes - 1).bit_length() if sized else 0,
        arguments.root,
        shared_memory=shared,
        single_copy=shared and arguments.single_copy,
        oversubscribed=arguments.oversubscribed,
        strict=arguments.strict,
        buffer_size=arguments.buffer_size,
        profile=_profile(arguments, tuning),
    )
    return select(call, parse_algo(arguments.algo), tuning.preset(call) if tuning else None)


def _profile(arguments: argparse.Namespace, tuning: Tuning | None) -> Profile:
    """The options overrule the file."""
    for option in ("gbits", "latency"):
        value = getattr(arguments, option)
        if value is not None and not FIGURES[0] <= value <= FIGURES[1]:
            raise InputError(f"--{option} is {value}, expected a positive number up to 1e9")
    profile = Profile().with_measured(dict(tuning.profile) if tuning else {})
    return profile.with_network(arguments.gbits, arguments.latency and arguments.latency / 1e6)
