"""Keeps `torch.compile` out of our methods."""

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

C = TypeVar("C", bound=type)


def never_compiled(cls: C) -> C:
    """It would trace them when DDP's C++ calls them. `torch.compiler.disable` does the same as
    this, but imports the compiler and slows every call."""
    skip = eval_frame._FrameAction.SKIP
    for member in vars(cls).values():
        if isinstance(member, FunctionType):
            strategy = eval_frame._FrameExecStrategy(skip, skip)
            eval_frame.set_code_exec_strategy(member.__code__, strategy)
    return cls
