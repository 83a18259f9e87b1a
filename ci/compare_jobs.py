"""Times a whole job with and without this library, in turns. See docs/benchmark.md."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

LIMIT_SECONDS = 900


def run(ranks: int, command: list[str], check: str, **variables: str) -> tuple[float, str]:
    """The seconds and the output of a job that has passed its own check."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        subprocess.run(
            ["timeout", str(LIMIT_SECONDS), "mpiexec", "-n", str(ranks), *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | variables,
            check=True,
        )
        seconds = time.perf_counter() - began
        output.seek(0)
        text = output.read()
    if not re.search(check, text):
        sys.exit(f"{command} did not print {check!r}:\n{text}")
    return seconds, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", dest="ranks", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--check", default="", help="a pattern that a right run prints")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    program, *rest = plain = arguments.command
    is_python = os.path.basename(program).startswith("python")
    ours = [program, "-m", "hccl_mpi", *rest] if is_python else ["hccl-mpi", "run", *plain]
    times: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(2 * arguments.pairs):
        is_ours = turn % 4 in (1, 2)
        times[is_ours].append(run(arguments.ranks, ours if is_ours else plain, arguments.check)[0])
    before, after = map(statistics.median, times.values())
    # A run of its own, since a summary times every call.
    seconds, text = run(arguments.ranks, ours, arguments.check, HCCL_MPI_SUMMARY="1")
    rows = re.findall(r"^  [A-Z]\w+ +\d+ +\d+ +([\d.]+)$", text, re.MULTILINE)
    share, counts = sum(map(float, rows)) / seconds, re.findall(r"\d+ calls ran here.*", text)
    print(f"MPI {before:.2f} s, ours {after:.2f} s, speed-up {before / after:.2f};", end=" ")
    print(f"{share:.0%} of our run in collectives; {counts[0]}")


main()
