"""The direct path's set-up, limits and failures."""

import json
from pathlib import Path

import pytest
from gpu_arrays import IS_STAND_IN, NOT_SUPPORTED, OUT_OF_MEMORY

PROGRAM = Path(__file__).parent / "programs" / "direct_troubles.py"
LAUNCH_FAILED, PTX_IS_TOO_NEW = 719, 222

needs_stand_in = pytest.mark.skipif(not IS_STAND_IN, reason="a GPU does not fail on request")


@pytest.fixture
def reports(mpi_job):
    def run(*arguments):
        job = mpi_job(3, PROGRAM, *arguments)
        assert job.returncode == 0, job.stdout + job.stderr
        found = [json.loads(line) for line in job.stdout.splitlines()]
        assert len(found) == 3
        return found

    return run


@needs_stand_in
@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("cuModuleLoadData", PTX_IS_TOO_NEW),
        ("cuMemAlloc", OUT_OF_MEMORY),
        ("cuIpcGetMemHandle", NOT_SUPPORTED),
        ("cuIpcOpenMemHandle", NOT_SUPPORTED),
        ("cuLaunchKernel", LAUNCH_FAILED),
    ],
)
def test_all_ranks_stage_if_one_fails_to_set_up(reports, function, error):
    for report in reports("failed_set_up", function, error):
        assert report["right"] and report["direct_calls"] == 0
        assert f"on rank 1, {function} returned" in report["explanation"]


@needs_stand_in
def test_all_ranks_stage_if_one_gpu_sums_wrongly(reports):
    for report in reports("wrong_sums"):
        assert report["right"] and report["direct_calls"] == 0
        assert "on rank 1, a known sum came out as" in report["explanation"]


@needs_stand_in
def test_device_memory_is_bounded_by_buffer_size(reports):
    for report in reports("memory"):
        assert report == {"bytes": 2 << 20, "contexts": 1, "direct_calls": 1}


@needs_stand_in
@pytest.mark.parametrize("function", ["cuLaunchKernel", "cuMemcpyAsync"])
def test_an_error_in_a_call_reaches_all_ranks_and_retires_the_buffers(reports, function):
    for report in reports("failed_step", function, LAUNCH_FAILED):
        assert f"{function} returned CUDA_ERROR_LAUNCH_FAILED" in report["message"]
        assert report["other"]["right"]
        assert "an earlier call failed" in report["other"]["explanation"]


@pytest.mark.parametrize("length", [10, 1 << 19])
def test_a_mismatch_is_reported(reports, length):
    for report in reports("mismatch", length):
        assert report["error"] == "MismatchError" and str(length) in report["message"]


def test_a_timeout_names_the_absent_rank(reports):
    for report in reports("absence"):
        assert report["error"] == "CollectiveTimeout" and "rank 1" in report["message"]


@needs_stand_in
@pytest.mark.parametrize(
    ("failure", "line"),
    [
        ("", "2 calls of all ranks ran here from GPU to GPU"),
        (
            f"cuIpcOpenMemHandle:{NOT_SUPPORTED}",
            "given up, because on rank 0, cuIpcOpenMemHandle returned",
        ),
    ],
)
def test_the_summary_names_the_path(mpi_job, tmp_path, failure, line):
    (program := tmp_path / "program.py").write_text(
        "from gpu_arrays import GpuArray\n"
        "from mpi4py import MPI\n"
        "MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, GpuArray([1.0] * 2**17))\n"
    )
    variables = {"HCCL_MPI_GPU_PATH": "direct", "HCCL_MPI_SUMMARY": 1, "STAND_IN_FAIL": failure}
    job = mpi_job(2, "-m", "hccl_mpi", program, env=variables)
    assert job.returncode == 0 and line in job.stderr, job.stderr
    assert ("through pinned host memory" in job.stderr) == bool(failure)
