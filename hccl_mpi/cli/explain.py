"""Show how a call would run, why, and the runners-up."""

import argparse

from hccl_mpi.cli._call_options import add_call_arguments, decision_from

add_arguments = add_call_arguments


def run(arguments: argparse.Namespace) -> int:
    print(decision_from(arguments))
    return 0
