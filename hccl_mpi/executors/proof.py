"""Puts an executor through the verifier."""

from hccl_mpi.executors.call import Call
from hccl_mpi.executors.registry import Executor, Recipe
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.verifier import verify


def prove(call: Call, executor: Executor, recipe: Recipe) -> None:
    """Also holds the executor to what it declares: its scratch multiple and its order of sums."""
    schedules = [recipe.schedule(call, rank) for rank in range(call.size)]
    in_order = call.strict or bool(executor.in_order) or executor.chains
    scratch = verify(schedules, in_order, chains=executor.chains)
    if scratch > recipe.multiple * recipe.parts:
        raise InputError(
            f"it needs {scratch} chunks of scratch, but declares {recipe.multiple * recipe.parts}"
        )
