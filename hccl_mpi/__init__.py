"""Fast, verified collectives for mpi4py.

Names are imported on first use, so that importing the package does not start MPI.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hccl_mpi.version import VERSION as __version__

if TYPE_CHECKING:
    from hccl_mpi.comm import Comm as Comm
    from hccl_mpi.custom import Schedule as Schedule
    from hccl_mpi.custom import algorithm as algorithm
    from hccl_mpi.drop_in.installation import install as install
    from hccl_mpi.errors import CollectiveTimeout as CollectiveTimeout
    from hccl_mpi.errors import HcclError as HcclError
    from hccl_mpi.errors import MismatchError as MismatchError
    from hccl_mpi.operators import operator as operator

    COMM_WORLD: Comm

_HOMES = {
    "Comm": "comm",
    "CollectiveTimeout": "errors",
    "HcclError": "errors",
    "MismatchError": "errors",
    "Schedule": "custom",
    "algorithm": "custom",
    "install": "drop_in.installation",
    "operator": "operators",
}

__all__ = [
    "COMM_WORLD",
    "CollectiveTimeout",
    "Comm",
    "HcclError",
    "MismatchError",
    "Schedule",
    "__version__",
    "algorithm",
    "install",
    "operator",
]


def __getattr__(name: str) -> Any:
    if name in __all__ and _HOMES.get(name) not in ("custom", "drop_in.installation"):
        # After install() this import loads our modules, so it must not happen inside one of them.
        importlib.import_module("mpi4py.MPI")
    if name == "COMM_WORLD":
        value = importlib.import_module("hccl_mpi.comm").wrap_world()
    elif name in _HOMES:
        value = getattr(importlib.import_module(f"hccl_mpi.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module 'hccl_mpi' has no attribute {name!r}")
    globals()[name] = value
    return value
