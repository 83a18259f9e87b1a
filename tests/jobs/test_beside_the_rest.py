import pytest
from commands import LAUNCHER
from launch import PROGRAMS

pytestmark = pytest.mark.side_by_side


@pytest.mark.parametrize(
    ("case", "level"),
    [
        ("nonblocking_file_calls", "multiple"),
        ("a_files_request_beside_ours", "multiple"),
        ("after_a_subinterpreter", "multiple"),
        ("a_handle_outlives_its_request_object", "multiple"),
        ("a_call_that_mpi_ran_lets_go_of_its_buffers", "multiple"),
        ("a_python_op_on_a_plain_communicator", "multiple"),
        ("an_attribute_duplicates_its_own_communicator", "multiple"),
        ("a_datatype_is_freed_before_mpi_starts_its_call", "funneled"),
    ],
)
def test_collectives_beside_the_rest_of_mpi_and_python(mpi_job, tmp_path, case, level):
    program = PROGRAMS / "beside_the_rest.py", case, tmp_path
    job = mpi_job(2, *LAUNCHER, *program, env={"MPI4PY_RC_THREAD_LEVEL": level})
    assert job.returncode == 0, job.stderr
