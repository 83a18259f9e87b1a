"""Predict a call's time and its bytes on each level, from every rank's schedule."""

import argparse

from hccl_mpi.cli._call_options import add_call_arguments, decision_from
from hccl_mpi.executors import cost
from hccl_mpi.formatting import format_bytes, format_count
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.selection.simulator import simulate

MOST_RANKS = 8192
_LEVELS = ("inside hosts", "between hosts", "between pods", "between dies")

add_arguments = add_call_arguments


def run(arguments: argparse.Namespace) -> int:
    decision = decision_from(arguments)
    call = decision.call
    if call.size > MOST_RANKS:
        raise InputError(f"the job has {call.size} ranks, expected at most {MOST_RANKS}")
    nbytes = 0 if call.collective is Collective.BARRIER else arguments.nbytes
    print(decision, flush=True)
    prediction = simulate(decision, -(-nbytes // call.blocks))
    print("\nA prediction from a model, not a measurement:")
    print(f"  {'time':<15}{prediction.seconds * 1e6:,.1f} us")
    peers = format_count(prediction.most_peers, "peer")
    print(f"  {'steps':<15}{prediction.rounds} a slice, each with at most {peers}")
    for level in sorted(prediction.messages, key=(0, cost.BETWEEN_DIES, 1, 2).index):
        amount = prediction.nbytes[level]
        vectors = f" ({amount / nbytes:,.2f} vectors)" if nbytes else ""
        messages = f"{prediction.messages[level]:,} messages"
        print(f"  {_LEVELS[level]:<15}{format_bytes(amount)}{vectors} in {messages}")
    if prediction.sent:
        sent, received = max(prediction.sent.values()), max(prediction.received.values())
        print(f"  {'busiest link':<15}{format_bytes(sent)} out, {format_bytes(received)} in")
        network = cost.layers(call)[1]
        rate, latency = network.gbits, network.latency * 1e6
        print(f"  {'assumed':<15}{rate:.4g} Gbit/s for each host, {latency:.4g} us of latency")
    return 0
