"""The pytest plugin; see docs/pytest.md. It imports neither MPI nor NumPy until it is asked for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

import hccl_mpi
from hccl_mpi.pytest_plugin.guard import Guard
from hccl_mpi.pytest_plugin.results import Results

if TYPE_CHECKING:
    from hccl_mpi.api.comm import Comm

ENGINES = ("host", "aicpu")
_MARKERS = (
    "hccl(**options): options for the hccl_comm fixture",
    "hccl_each_algorithm(collective='Allreduce'): runs the test with each algorithm on hccl_comm",
    "hccl_each_engine: runs the test with each engine on hccl_comm",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hccl_mpi")
    group.addoption("--hccl", action="store_true", help="put MPI.COMM_WORLD on hccl_mpi")
    group.addoption(
        "--hccl-patience",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="how long a rank whose test failed waits for the others before it ends the job",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.hccl:  # A conftest.py may keep MPI.COMM_WORLD.
        hccl_mpi.install()


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    patience = config.getoption("hccl_patience")
    if not patience > 0:
        raise pytest.UsageError(f"--hccl-patience is {patience}, expected more than 0 seconds")
    if config.getoption("hccl"):
        hccl_mpi.install()
    config.pluginmanager.register(results := Results(config))
    config.pluginmanager.register(Guard(config.getoption("hccl"), patience, results))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker
    algorithms, engines = marker("hccl_each_algorithm"), marker("hccl_each_engine")
    if (algorithms or engines) and "hccl_comm" not in metafunc.fixturenames:
        message = f"{metafunc.definition.name} has an hccl_each marker but no hccl_comm argument"
        pytest.fail(message, pytrace=False)
    if algorithms:
        settings = _algorithm_settings(*algorithms.args, **algorithms.kwargs)
        metafunc.parametrize("_hccl_algo", settings.values(), ids=list(settings))
    if engines:
        metafunc.parametrize("_hccl_engine", ENGINES)


def _algorithm_settings(collective: str = "Allreduce") -> dict[str, tuple[str, str]]:
    from hccl_mpi.executors.registry import names
    from hccl_mpi.schedule.collectives import collective_named

    found = collective_named(collective)
    return {name: (found.method, name) for name in names(found)}


@pytest.fixture
def _hccl_algo() -> None:
    """hccl_each_algorithm replaces it."""


@pytest.fixture
def _hccl_engine() -> None:
    """hccl_each_engine replaces it."""


@pytest.fixture
def hccl_comm(
    request: pytest.FixtureRequest, _hccl_algo: tuple[str, str] | None, _hccl_engine: str | None
) -> Iterator["Comm"]:
    """A new hccl_mpi.Comm of all ranks."""
    from mpi4py import MPI

    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("hccl"))):
        options |= marker.kwargs
    if _hccl_algo:
        options["algo"] = "=".join(_hccl_algo)
    if _hccl_engine:
        options["engine"] = _hccl_engine
    plain = MPI.Intracomm(MPI.COMM_WORLD).Dup()
    try:
        comm = hccl_mpi.Comm(plain, **options)
    except hccl_mpi.HcclError:
        plain.Free()
        raise
    try:
        if _hccl_algo:
            _skip_unless_it_fits(comm, _hccl_algo[0])
        yield comm
    finally:
        comm.free()


def _skip_unless_it_fits(comm: "Comm", collective: str) -> None:
    try:
        comm.explain(collective)
    except hccl_mpi.HcclError as error:
        pytest.skip(str(error))
