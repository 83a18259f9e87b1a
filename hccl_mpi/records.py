"""`typing.NamedTuple`, but faster to define.

Every rank defines some fifty of them as it starts. Python's own compiles a constructor for each,
and checks each annotation.
"""

from collections import namedtuple
from functools import cache
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]

_GLOBALS = {"new_tuple": tuple.__new__}
_FieldGetter: Any = type(vars(namedtuple("Sample", "field"))["field"])  # Faster than a property.


@cache
def _constructor_code(field_count: int) -> CodeType:
    fields = "".join(f"field{number}, " for number in range(field_count))
    code: CodeType = eval(f"lambda _cls, {fields}: new_tuple(_cls, ({fields}))").__code__
    return code


class _Record(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _make: Any = classmethod(tuple.__new__)

    def _replace(self, /, **changes: Any) -> Any:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no fields {list(changes)}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)


class _RecordMaker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        made: Any = type(name, (_Record,), {**body, "__slots__": ()})
        made._fields = fields = tuple(made.__annotations__)
        made.__match_args__ = fields  # type: ignore[misc]
        code = _constructor_code(len(fields))
        code = code.replace(co_varnames=("_cls", *fields), co_qualname=name)
        defaults = tuple(body[field] for field in fields if field in body)
        made.__new__ = staticmethod(FunctionType(code, _GLOBALS, "__new__", defaults))
        for place, field in enumerate(fields):
            setattr(made, field, _FieldGetter(place, None))
        return made


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_RecordMaker, "NamedTuple", (), {})
