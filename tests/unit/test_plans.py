import pytest

from hccl_mpi.runtime.config import read_options
from hccl_mpi.runtime.planner import PlanContext, Planner
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.topology import Topology


@pytest.mark.parametrize(
    ("algo", "link"), [("AivReduceMesh1D", "shared_memory"), ("mesh_two_shot", "single_copy")]
)
def test_the_engine_sets_the_link_unless_algo_forces_one(algo, link):
    options = read_options({"algo": algo, "engine": "CCU_SCHED"}, {})
    planner = Planner(Topology.single_host(4), None, options, can_read_peers=True)
    context = PlanContext(planner, (0, 1, 2, 3))
    assert context.decide(context.call(Collective.REDUCE, 1 << 20)).link == link
