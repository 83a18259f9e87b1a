"""The parts of the benchmark that need no job."""

import argparse
import json
import os
from functools import reduce

import numpy as np
import pytest

from hccl_mpi.bench import inputs, output_files, results
from hccl_mpi.bench.cases import STANDARD_SIZES, Case, has_op
from hccl_mpi.cli import _bench_options, main
from hccl_mpi.native.elements import KERNEL_OPS, KERNEL_TYPES
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective as C


@pytest.mark.parametrize(
    ("collective", "count", "nbytes", "bus_bytes"),
    [
        (C.ALLREDUCE, 250, 1000, 1500),
        (C.BCAST, 250, 1000, 1000),
        (C.REDUCE, 250, 1000, 1000),
        (C.ALLGATHER, 62, 992, 744),
        (C.ALLTOALL, 62, 992, 744),
        (C.BARRIER, 0, 0, 0),
    ],
)
def test_sizes_and_bandwidth_follow_nccl_tests(collective, count, nbytes, bus_bytes):
    case = Case(collective, 4, 1000)
    assert (case.count, case.nbytes, case.bus_bytes) == (count, nbytes, bus_bytes)


@pytest.mark.parametrize("ranks", [3, 100])
@pytest.mark.parametrize("dtype", KERNEL_TYPES)
def test_inputs_reduce_exactly_in_any_order_and_to_more_than_one_value(dtype, ranks):
    for op in filter(lambda op: has_op(dtype, op), KERNEL_OPS):
        case = Case(C.ALLREDUCE, ranks, 64, dtype, op)
        given = [inputs.input_period(case, rank, 0) for rank in range(ranks)]
        expected = inputs.output_period(case, 0, 0)
        for order in given, given[::-1]:
            assert np.array_equal(reduce(inputs.UFUNCS[op], order), expected), op
        assert (expected != expected[0]).any(), op


@pytest.mark.parametrize("index", [0, 1500, -1])
def test_one_wrong_element_is_seen(index):
    period = inputs.input_period(Case(C.BCAST, 2, 64), 0, 0)
    vector = np.empty(2500, np.float32)
    inputs.fill(vector, period)
    assert np.array_equal(vector, np.resize(period, 2500)) and inputs.repeats(vector, period)
    vector[index] += 1
    assert not inputs.repeats(vector, period)


def sizes(flags):
    parser = argparse.ArgumentParser()
    _bench_options.add_grid_arguments(parser, "all", "")
    return _bench_options.sizes_from(parser.parse_args(flags.split()), STANDARD_SIZES)


def test_size_flags():
    assert sizes("") == [32, 1024, 32768, 1 << 20, 32 << 20]
    assert sizes("-b 8 -e 1K -f 8") == [8, 64, 512]
    assert sizes("-b 1m -e 3MiB -i 1M") == [1 << 20, 2 << 20, 3 << 20]
    assert sizes("-b 0 -e 4") == [0, 1, 2, 4]
    assert sizes("-b 1G") == [1 << 30]
    assert sizes("--sizes 4k,1.5K") == [4096, 1536]
    for flags, complaint in {
        "-b 2K -e 1K": "more than the 1024 of -e",
        "-b 1 -e 1G -i 1": "limit of 4096 sizes",
        "-i 0": "-i is 0",
        "--sizes 1K -f 2": "cannot be combined",
        "-b 2T": "at most 1T",
    }.items():
        with pytest.raises(InputError, match=complaint):
            sizes(flags)


def rows():
    ratios = {"Allreduce": (2, 8), "Bcast": (1, 1), "Reduce": (0.5, 32)}
    return [
        results.Row("collectives", call, nbytes, 1.0, {"MPI": ratio}, variant="float32")
        for call, pair in ratios.items()
        for nbytes, ratio in zip((32, 1024), pair, strict=True)
    ]


def test_geometric_means():
    means = {mean.calls: mean for mean in results.means(rows())}
    expected = {
        "Allreduce": 4,
        "Bcast": 1,
        "Reduce": 4,
        "all but Allreduce": 2,
        "all": 16 ** (1 / 3),
    }
    assert {name: mean.ratio for name, mean in means.items()} == pytest.approx(expected)
    assert means["all"][-3:] == (0.5, "Reduce", 32)


def test_plot_of_saved_jobs(tmp_path, capsys):
    saved, picture = [tmp_path / "a.json", tmp_path / "b.json"], tmp_path / "speed.svg"
    for path, mpi in zip(saved, ["One", r"$\two$ <b>"], strict=True):
        job = {"mpi": mpi, "ranks": 8, "hosts": 2, "oversubscribed": False}
        path.write_text(json.dumps(results.document(job, rows())))

    def plot(*paths, to=picture):
        return main(["bench", "--plot", str(to), "--from", *map(str, paths)])

    assert plot(*saved) == 0
    drawn = picture.read_text()
    assert all(words in drawn for words in ("One, 8 ranks on 2 hosts", r"$\two$", "Bcast, float32"))
    assert plot(saved[0], saved[0]) == plot(picture) == plot(*saved, to="speed.txt") == 2
    errors = capsys.readouterr().err
    assert all(words in errors for words in ("repeats Allreduce", "not valid JSON", ".png, .svg"))
    assert picture.read_text() == drawn


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    target, link = tmp_path / "tuned.json", tmp_path / "link"
    target.touch(0o640)
    link.symlink_to(target)
    output_files.replace_file(link, b"old")
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640

    def disk_is_full(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(InputError, match="No space left"):
        output_files.replace_file(target, b"new")
    assert target.read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 2
    for path, complaint in (tmp_path, "is a directory"), (tmp_path / "a/b", "no directory"):
        with pytest.raises(InputError, match=complaint):
            output_files.check_writable(path)
