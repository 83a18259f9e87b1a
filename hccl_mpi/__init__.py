"""Fast, verified collectives for mpi4py.

Names are imported on first use, so that importing the package does not start MPI.
The launcher imports it before pytest, which would warn of that but for PYTEST_DONT_REWRITE.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hccl_mpi.version import VERSION as __version__

if TYPE_CHECKING:
    from hccl_mpi.api.comm import Comm as Comm
    from hccl_mpi.api.comm import CommStatus as CommStatus
    from hccl_mpi.api.explanation import Explanation as Explanation
    from hccl_mpi.api.one_sided import OneSided as OneSided
    from hccl_mpi.api.one_sided import Region as Region
    from hccl_mpi.api.one_sided import RemoteRegion as RemoteRegion
    from hccl_mpi.api.operators import Channel as Channel
    from hccl_mpi.api.operators import Operator as Operator
    from hccl_mpi.api.operators import Resources as Resources
    from hccl_mpi.api.operators import operator as operator
    from hccl_mpi.api.streams import Event as Event
    from hccl_mpi.api.streams import Graph as Graph
    from hccl_mpi.api.streams import Stream as Stream
    from hccl_mpi.drop_in.installation import install as install
    from hccl_mpi.errors import CollectiveTimeout as CollectiveTimeout
    from hccl_mpi.errors import DeadlockError as DeadlockError
    from hccl_mpi.errors import HcclError as HcclError
    from hccl_mpi.errors import MismatchError as MismatchError
    from hccl_mpi.executors.custom import Schedule as Schedule
    from hccl_mpi.executors.custom import algorithm as algorithm
    from hccl_mpi.observe.counts import Usage as Usage
    from hccl_mpi.observe.stats import Stats as Stats
    from hccl_mpi.topology.links import Endpoint as Endpoint
    from hccl_mpi.topology.links import Instance as Instance
    from hccl_mpi.topology.links import Link as Link
    from hccl_mpi.topology.rank_graph import RankGraph as RankGraph

    COMM_WORLD: Comm

_NAMES_BY_MODULE = {
    "api.comm": ("Comm", "CommStatus"),
    "api.explanation": ("Explanation",),
    "api.one_sided": ("OneSided", "Region", "RemoteRegion"),
    "api.operators": ("Channel", "Operator", "Resources", "operator"),
    "api.streams": ("Event", "Graph", "Stream"),
    "drop_in.installation": ("install",),
    "errors": ("CollectiveTimeout", "DeadlockError", "HcclError", "MismatchError"),
    "executors.custom": ("Schedule", "algorithm"),
    "observe.counts": ("Usage",),
    "observe.stats": ("Stats",),
    "topology.links": ("Endpoint", "Instance", "Link"),
    "topology.rank_graph": ("RankGraph",),
}

# The types that methods return are left out, so that `import *` shadows none of a program's names.
__all__ = [
    "COMM_WORLD",
    "CollectiveTimeout",
    "Comm",
    "DeadlockError",
    "HcclError",
    "MismatchError",
    "Schedule",
    "__version__",
    "algorithm",
    "install",
    "operator",
]


def __getattr__(name: str) -> Any:
    home = next((module for module, names in _NAMES_BY_MODULE.items() if name in names), "")
    if name == "COMM_WORLD" or home.startswith(("api.", "errors")):
        # After install() this import loads our modules, so it must not happen inside one of them.
        importlib.import_module("mpi4py.MPI")
    if name == "COMM_WORLD":
        value = importlib.import_module("hccl_mpi.api.comm").wrap_world()
    elif home:
        value = getattr(importlib.import_module(f"hccl_mpi.{home}"), name)
    else:
        raise AttributeError(f"module 'hccl_mpi' has no attribute {name!r}")
    globals()[name] = value
    return value
