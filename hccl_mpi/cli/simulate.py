"""Predict a call's time and its bytes on each level, from every rank's schedule."""

import argparse
from math import inf

from hccl_mpi.cli._calls import add_call_arguments, decision_from
from hccl_mpi.executors import cost
from hccl_mpi.formatting import format_bytes
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.selection.simulator import simulate

MOST_RANKS = 8192
_LEVELS = ("inside hosts", "between hosts", "between pods")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    network = parser.add_argument_group(
        "the network to predict for (it does not change the choice)"
    )
    network.add_argument("--gbits", type=float, metavar="RATE", help="each host's link, in Gbit/s")
    network.add_argument("--latency", type=float, metavar="US", help="in microseconds")


def run(arguments: argparse.Namespace) -> int:
    decision = decision_from(arguments)
    call = decision.call
    if call.size > MOST_RANKS:
        raise InputError(f"the job has {call.size} ranks, expected at most {MOST_RANKS}")
    layers = _layers(cost.layers(call), arguments)
    nbytes = 0 if call.collective is Collective.BARRIER else arguments.nbytes
    print(decision, flush=True)
    prediction = simulate(decision, -(-nbytes // call.blocks), layers)
    print("\nA prediction from a model, not a measurement:")
    print(f"  {'time':<15}{prediction.seconds * 1e6:,.1f} us")
    for level in sorted(prediction.messages):
        amount = prediction.nbytes[level]
        vectors = f" ({amount / nbytes:,.2f} vectors)" if nbytes else ""
        messages = f"{prediction.messages[level]:,} messages"
        print(f"  {_LEVELS[level]:<15}{format_bytes(amount)}{vectors} in {messages}")
    if prediction.sent:
        sent, received = max(prediction.sent.values()), max(prediction.received.values())
        print(f"  {'busiest link':<15}{format_bytes(sent)} out, {format_bytes(received)} in")
        network = layers[1]
        rate, latency = 8e-9 / network.per_byte, network.latency * 1e6
        print(f"  {'assumed':<15}{rate:.4g} Gbit/s for each host, {latency:.4g} us of latency")
    return 0


def _layers(default: tuple[cost.Layer, ...], arguments: argparse.Namespace) -> list[cost.Layer]:
    """Scales both network levels, so that pods stay as much farther apart as by default."""
    for option in ("gbits", "latency"):
        value = getattr(arguments, option)
        if value is not None and not 0 < value < inf:
            raise InputError(f"--{option} is {value}, expected a positive number")
    local, *remote = default
    slower = 8e-9 / arguments.gbits / remote[0].per_byte if arguments.gbits else 1
    later = arguments.latency * 1e-6 / remote[0].latency if arguments.latency else 1
    return [
        local,
        *(
            cost.Layer(x.latency * later, x.per_message * later, x.per_byte * slower)
            for x in remote
        ),
    ]
