"""Times a whole job with and without this library, in turns. See docs/benchmark.md."""

import argparse
import json
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import combinations_with_replacement
from statistics import median
from typing import NamedTuple

LIMIT_SECONDS = 900
FEWEST_PAIRS = 6  # Fewer give no interval of 95%.
RESOLUTION = 0.02


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of each rank.
    results: list[float]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(ranks: int, command: list[str], check: str, **variables: str) -> Run:
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        began, cpu = time.perf_counter(), cpu_seconds()
        job = subprocess.run(
            ["timeout", "--foreground", str(LIMIT_SECONDS), "mpiexec", "-n", str(ranks), *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | variables,
        )
        seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu
        output.seek(0)
        text = output.read()
    if job.returncode or not re.search(check, text):
        what = f"ended with {job.returncode}" if job.returncode else f"did not print {check!r}"
        sys.exit(f"{' '.join(command)} {what}:\n{text}")
    words = " ".join(re.findall(r"^result:(.*)$", text, re.MULTILINE)).split()
    return Run(seconds, cpu / ranks, list(map(float, words)))


def check_results(found: Run, expected: Run, tolerance: float) -> Run:
    pairs = zip(found.results, expected.results, strict=False)
    if len(found.results) != len(expected.results) or not all(
        math.isclose(*pair, rel_tol=tolerance) for pair in pairs
    ):
        sys.exit(f"the results are {found.results}, but plain MPI first gave {expected.results}")
    return found


def estimate(ratios: Sequence[float]) -> tuple[float, float, float]:
    """The low end, the Hodges-Lehmann estimate and the high end of Wilcoxon's 95% interval. Unlike
    a mean, they are not moved by a few jobs that something else on the machine has disturbed."""
    means = sorted(math.sqrt(a * b) for a, b in combinations_with_replacement(ratios, 2))
    deviation = math.sqrt(len(means) * (2 * len(ratios) + 1) / 12)
    outside = max(0, math.floor(len(means) / 2 - 1.96 * deviation - 0.5))
    return means[outside], median(means), means[-1 - outside]


def print_times(plain: Sequence[Run], ours: Sequence[Run]) -> None:
    for name, runs in ("MPI", plain), ("ours", ours):
        seconds, cpu = [each.seconds for each in runs], median(each.cpu_seconds for each in runs)
        spread = f"{min(seconds):.3f} to {max(seconds):.3f}"
        print(f"{name:>4} {median(seconds):.3f} s ({spread}), {cpu:.3f} s of CPU for each rank")
    low, middle, high = estimate([a.seconds / b.seconds for a, b in zip(plain, ours, strict=True)])
    print(f"speed-up {middle:.3f}, or {1 / middle:.3f} times as long")
    print(f"95% confidence interval of the speed-up: {low:.3f} to {high:.3f}, {len(ours)} pairs")
    if (coarseness := math.log(high / low) / 2 / RESOLUTION) > 1:
        needed = math.ceil(len(ours) * coarseness**2)
        print(f"to tell {RESOLUTION:.0%} apart would take about {needed} pairs")


def print_shares(profile_path: str) -> None:
    with open(profile_path) as file:
        profile = json.load(file)
    seconds, calls = profile["seconds"], profile["calls"]
    shares = (f"{each / sum(seconds.values()):.1%} {name}" for name, each in seconds.items())
    print(f"of {profile['wall_seconds']:.2f} s after MPI_Init: {', '.join(shares)}")
    print(
        f"{calls['ran_here']} calls ran here and {sum(calls['handed_to_mpi'].values())} went to "
        f"MPI; the program sent {calls['messages']} messages of its own"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", dest="ranks", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=FEWEST_PAIRS)
    parser.add_argument("--check", default="", help="a pattern that a right run prints")
    parser.add_argument(
        "--tolerance", type=float, default=1e-8, help="relative, for the numbers after 'result:'"
    )
    parser.add_argument("--no-shares", action="store_true", help="leave out the job with a profile")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("expected a program to run")
    if arguments.pairs < FEWEST_PAIRS:
        parser.error(f"--pairs is {arguments.pairs}, expected at least {FEWEST_PAIRS}")
    program, *rest = plain = arguments.command
    is_python = os.path.basename(program).startswith("python")
    ours = [program, "-m", "hccl_mpi", *rest] if is_python else ["hccl-mpi", "run", *plain]

    # The first job of each side fills the caches, and is not timed.
    first = run(arguments.ranks, plain, arguments.check)

    def run_and_compare(command: list[str], **variables: str) -> Run:
        found = run(arguments.ranks, command, arguments.check, **variables)
        return check_results(found, first, arguments.tolerance)

    if arguments.no_shares:
        run_and_compare(ours)
    else:
        with tempfile.TemporaryDirectory() as folder:
            run_and_compare(ours, HCCL_MPI_PROFILE=(profile := f"{folder}/profile.json"))
            print_shares(profile)
    runs: dict[bool, list[Run]] = {False: [], True: []}
    for turn in range(2 * arguments.pairs):
        is_ours = turn % 4 in (1, 2)
        runs[is_ours].append(run_and_compare(ours if is_ours else plain))
    print_times(runs[False], runs[True])
    if first.results:
        print(f"all jobs' results agree to {arguments.tolerance:g}")


if __name__ == "__main__":
    main()
