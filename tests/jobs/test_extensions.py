"""Objects that pass between the library and other people's C extensions."""

import sysconfig

import pytest

pytestmark = pytest.mark.side_by_side


@pytest.fixture
def run(build, mpi_job):
    headers = f"-I{sysconfig.get_path('include')}"
    path = build("extension.c", "-shared", "-fPIC", headers, compiler="gcc")
    preamble = f"""from importlib.machinery import ExtensionFileLoader
import numpy as np
from mpi4py import MPI
extension, comm = ExtensionFileLoader("built", "{path}").load_module(), MPI.COMM_WORLD
"""

    def run(program):
        job = mpi_job(3, "-m", "hccl_mpi", "-c", preamble + program)
        assert job.returncode == 0, job.stderr

    return run


def test_requests_are_of_the_class_that_an_extension_imports(run):
    run("""
requests = [comm.Isend(b"", MPI.PROC_NULL), comm.Ibarrier(), comm.Barrier_init()]
assert [type(each) for each in requests] == [MPI.Request, MPI.Request, MPI.Prequest]
assert all(extension.accepts(each, MPI.Request) for each in requests)
MPI.Request.Waitall(requests)
""")


def test_dlpack_is_tried_when_the_buffer_protocol_refuses(run):
    run("""
values, tensor = np.ones(5), type("Tensor", (extension.Refusing,), {})()
tensor.__dlpack__, tensor.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__
comm.Allreduce(MPI.IN_PLACE, tensor)
assert (values == 3).all() and comm.stats().calls == 1
""")
