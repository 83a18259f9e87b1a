"""Run on three ranks by test_bench_jobs.py. Sleeps stand for calls, so only floors are asserted."""

import contextlib
import io
import sys
import time
from pathlib import Path
from unittest import mock

from mpi4py import MPI

from hccl_mpi import Comm
from hccl_mpi.bench import tuner
from hccl_mpi.bench.stopwatch import Contender, Stopwatch, Timing
from hccl_mpi.cli import main
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection import Choice
from hccl_mpi.selection.tuning import tuning_text

world = MPI.COMM_WORLD


def bench(*flags):
    """The exit code, and on rank 0 all output."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = main(["bench", "-n", "1", "-t", "0.01", "--sizes", "8K", *flags])
    return code, world.bcast(output.getvalue())


def sides_take_turns_and_the_slowest_rank_counts():
    log = []

    def side(name):
        def call():
            log.append(name)
            time.sleep(0.021 * (world.rank == 2))

        return Contender(call, [()], lambda: log.append("."))

    timings = Stopwatch(world, 1, rounds=3).race([side("a"), side("b")])
    assert "".join(log) == ".a.b" + ".a.b" + ".b.a" + ".a.b", log
    assert all(timing.seconds >= 0.021 and timing.samples == 3 for timing in timings)
    assert world.allgather(timings) == [timings] * world.size


def a_wrong_or_missing_result_on_one_rank_fails_the_run():
    real = Comm.Allreduce

    def wrong(comm, send, receive, op):
        real(comm, send, receive, op)
        receive[-1] += comm.rank == 2

    def elsewhere(comm, send, receive, op):
        real(comm, send, receive.copy() if comm.rank == 1 else receive, op)

    for broken in wrong, elsewhere:
        with mock.patch.object(Comm, "Allreduce", broken):
            code, output = bench()
            assert code == 1 and "wrong result from hccl_mpi\n" in output, output
            assert bench("-c", "0")[0] == 0


def mpis_collective_cannot_pass_for_ours():
    with mock.patch.object(Comm, "Allreduce", MPI.Intracomm.Allreduce):
        code, output = bench()
    assert code == 2 and "did not run on hccl_mpi" in output, output


def bad_flags_are_named_once():
    for flags, complaint in {
        "Allsum": "collective is 'allsum'",
        "-d real": "-d is 'real'",
        "-o band": "float32 has no op band",
        "Bcast -r 3": "0 to 2",
        "--links fast": "links is 'fast'",
        "--suite speed": "--suite is 'speed'",
        "--only slab": "--only needs --suite patterns",
        "-s patterns --only slab,slap": "--only has 'slap'",
        "-J /missing/results.json": "no directory /missing",
    }.items():
        code, output = bench(*flags.split())
        assert code == 2 and output.count(complaint) == 1, output


def the_tuner_runs_each_choice_and_keeps_a_clear_winner():
    comm = Comm(world)

    class Rigged(Stopwatch):
        """Really makes the calls, but reports the ring over p2p as twice as fast."""

        def once(self, contender, batch=1):
            super().once(contender)
            how = comm.explain("Allreduce", 4096)
            return 1.0 if (how.executor, how.link) == ("ring", "p2p") else 2.0

        def race(self, contenders):
            return [Timing(self.once(each), 0, 1, 1) for each in contenders]

    spans = list(tuner.spans([Collective.ALLREDUCE], [4000, 8192]))
    assert [span[1:] for span in spans] == [(1025, 4096, (2048, 4096)), (4097, 8192, (8192,))]
    ring = Choice("ring", LinkKind.p2p, 1024, 2)
    usual = tuner.candidates
    with mock.patch.object(tuner, "candidates", lambda call: [*usual(call)[:3], ring]):
        finding = tuner.Tuner(comm, Rigged(world, 1)).tune(spans[0])
    assert (finding.entry.choice, finding.gain) == (ring, 2)
    path = Path(sys.argv[1], f"tuned{world.rank}.json")
    path.write_text(tuning_text((3,), [(finding.entry, finding.gain)], {}, {}))
    tuned = Comm(world, tuning=path)
    reasons = [tuned.explain("Allreduce", nbytes).reason for nbytes in (1024, 1025, 4096, 4097)]
    assert ["tuning file" in reason for reason in reasons] == [False, True, True, False]


sides_take_turns_and_the_slowest_rank_counts()
a_wrong_or_missing_result_on_one_rank_fails_the_run()
mpis_collective_cannot_pass_for_ours()
bad_flags_are_named_once()
the_tuner_runs_each_choice_and_keeps_a_clear_winner()
print("done")
