"""A lower-case call has several steps and reuses its buffers, so no other may start inside it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from hccl_mpi.api.base_comm import BaseComm
from hccl_mpi.errors import HcclError

F = TypeVar("F", bound=Callable[..., Any])


def exclusive(call: F) -> F:
    @wraps(call)
    def method(self: BaseComm, /, *args: Any, **kwargs: Any) -> Any:
        buffers = self._object_buffers or self._make_object_buffers()
        if buffers.in_use:
            raise HcclError(
                f"{call.__name__} was called during another lower-case collective of the same "
                "communicator, say by a signal handler; give that a communicator of its own"
            )
        try:
            buffers.in_use = True
            return call(self, *args, **kwargs)
        finally:
            buffers.in_use = False

    return cast(F, method)
