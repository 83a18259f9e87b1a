"""Fits a class's methods to the ways in which torch and its users call them."""

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

_FIELDS = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}
_KEYWORDS_OF_OUTPUTS = "output_tensors", "output_tensor", "output"
_KEYWORDS_OF_INPUTS = "tensors", "tensor", "input_tensors", "input_tensor", "input"


def short_form(options: type, depths: tuple[int, ...], *loose: str) -> Callable[[F], F]:
    """A group's methods also take tensors in place of lists of one, and options one by one.

    `depths` says how deep in lists the tensors of each parameter lie, and `loose` names the
    options in their order.
    """

    def decorate(method: F) -> F:
        @wraps(method)
        def either(self: Any, *args: Any, **keywords: Any) -> Any:
            if args and type(args[-1]) is options:
                return method(self, *args)
            names = _KEYWORDS_OF_OUTPUTS + _KEYWORDS_OF_INPUTS
            args += tuple(keywords.pop(name) for name in names if name in keywords)
            opts = keywords.pop("opts", None) or options()
            for name, value in (
                dict(zip(loose, args[len(depths) :], strict=False)) | keywords
            ).items():
                if name not in loose:
                    raise TypeError(f"{method.__name__}() has no parameter {name!r}")
                if value is not None:
                    setattr(opts, _FIELDS[name], value)
            return method(self, *map(_nested, args, depths), opts)

        return either  # type: ignore[return-value]

    return decorate


def _nested(given: Any, depth: int) -> Any:
    found, first = 0, given
    while isinstance(first, list | tuple) and first:
        found, first = found + 1, first[0]
    return [given] if isinstance(first, torch.Tensor) and found < depth else given


def never_compiled(cls: C) -> C:
    """`torch.compile` would trace the methods when DDP's C++ calls them. `torch.compiler.disable`
    does the same as this, but imports the compiler and slows every call."""
    skip = eval_frame._FrameAction.SKIP
    for member in vars(cls).values():
        if isinstance(member, FunctionType):
            strategy = eval_frame._FrameExecStrategy(skip, skip)
            eval_frame.set_code_exec_strategy(member.__code__, strategy)
    return cls
