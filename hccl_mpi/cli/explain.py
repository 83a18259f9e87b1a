"""Show how a call would run, why, and the runners-up."""

import argparse

from hccl_mpi.cli._calls import add_call_arguments, decision_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    print(decision_from(arguments))
    return 0
