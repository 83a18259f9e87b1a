"""Reads `algo=` and HCCL_ALGO."""

from hccl_mpi.executors import hccl_names
from hccl_mpi.executors.registry import executors, names
from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.collectives import Collective
from hccl_mpi.schedule.program import LinkKind

MAX_LENGTH = 1600
_LEVELS = {f"level{level}": level for level in range(4)}


class Request(NamedTuple):
    """An executor or family by name, algorithms by level, or both. With neither it is automatic."""

    name: str = ""
    levels: tuple[tuple[int, str], ...] = ()
    link: LinkKind | None = None

    def __str__(self) -> str:
        return (
            self.name
            or ";".join(f"level{n}:{word}" for n, word in self.levels)
            or hccl_names.AUTOMATIC
        )


class Forced(NamedTuple):
    """Requests by operator; the operator "" stands for all."""

    requests: tuple[tuple[str, Request], ...] = ()

    def request(self, collective: Collective) -> Request:
        """The request of the narrowest operator that covers the collective."""
        covering = [
            (len(_covered(operator)), request)
            for operator, request in self.requests
            if collective in _covered(operator)
        ]
        return min(covering, key=lambda pair: pair[0])[1] if covering else Request()

    def __str__(self) -> str:
        entries = (f"{op}={request}" if op else f"{request}" for op, request in self.requests)
        return "/".join(entries) or hccl_names.AUTOMATIC


def parse_algo(text: str) -> Forced:
    if not isinstance(text, str):
        raise InputError(f"algo is {text!r}, expected a string")
    if len(text) > MAX_LENGTH:
        raise InputError(f"algo has {len(text)} characters, expected at most {MAX_LENGTH}")
    try:
        return _parse("".join(text.lower().split()))
    except InputError as problem:
        raise InputError(f"algo {text!r}: {problem}") from None


def resolve(request: Request, collective: Collective) -> Request:
    """What of a request the collective has algorithms for, in the registry's names."""
    if not request.name:
        pins = [pin for pin in request.levels if _has_at_level(collective, *pin)]
        return Request(levels=tuple(pins))
    if hccl_names.family(request.name, names(collective)):
        return request
    found = hccl_names.counterpart(request.name)
    if found is None or found.collective is not collective:
        return Request()
    return Request(found.executor, ((0, found.level0),) if found.level0 else (), found.link)


def _parse(text: str) -> Forced:
    requests: dict[str, Request] = {}
    for entry in text.split("/") if text else ():
        if not entry:
            raise InputError("a '/' has no entry on one side")
        word, equals, body = entry.rpartition("=")
        operator = _operator(word) if equals else ""
        if operator in requests:
            raise InputError(f"{operator or 'the global form'} is given twice")
        requests[operator] = _request(body, operator)
    if "" in requests and len(requests) > 1:
        raise InputError("the global form cannot be mixed with operator=... entries")
    return Forced(tuple(sorted(requests.items())) if any(map(any, requests.values())) else ())


def _operator(word: str) -> str:
    operator = word.replace("_", "")
    operator = hccl_names.OPERATOR_SYNONYMS.get(operator, operator)
    if operator not in hccl_names.OPERATORS:
        raise _unknown("operator", word, list(hccl_names.OPERATORS))
    return operator


def _request(body: str, operator: str) -> Request:
    if ":" not in body and ";" not in body:
        if body == hccl_names.AUTOMATIC:
            return Request()
        return _checked(Request(_canonical(body)), body, operator)
    levels: dict[int, str] = {}
    for item in body.split(";"):
        label, colon, word = item.partition(":")
        if not colon or label not in _LEVELS:
            raise InputError(f"found {item!r}, expected level0 to level3, a colon and an algorithm")
        level = _LEVELS[label]
        if level in levels:
            raise InputError(f"{label} is given twice")
        if operator and (level, word) == (0, "null"):
            raise InputError(f"level0:null is not allowed for {operator}; write level0:NA")
        levels[level] = hccl_names.SYNONYMS.get(word, word)
        if levels[level] not in (*hccl_names.UNSET, *hccl_names.HCCL_ALGORITHMS):
            _checked(Request(levels=((level, levels[level]),)), word, operator)
    return Request(
        levels=tuple(sorted(pin for pin in levels.items() if pin[1] not in hccl_names.UNSET))
    )


def _canonical(word: str) -> str:
    word = hccl_names.SYNONYMS.get(word, word)
    found = hccl_names.counterpart(word)
    return found.hccl_name.lower() if found else word


def _checked(request: Request, word: str, operator: str) -> Request:
    collectives = _covered(operator) or tuple(Collective)
    if word and any(any(resolve(request, collective)) for collective in collectives):
        return request
    known = sorted({name for collective in collectives for name in names(collective)})
    what = f"algorithm for {operator}" if operator else "algorithm"
    if request.levels:
        level = request.levels[0][0]
        known = [n for n in known if any(_has_at_level(c, level, n) for c in collectives)]
        what += f" at level{level}"
    raise _unknown(what, word, known)


def _has_at_level(collective: Collective, level: int, word: str) -> bool:
    if word in hccl_names.SPANNING:
        return level > 0 and word in names(collective)
    if level == 2 and all(each.depth < 3 for each in executors(collective)):
        return False
    one_level = [each.name for each in executors(collective) if each.depth == 1]
    return bool(hccl_names.family(word, one_level))


def _covered(operator: str) -> tuple[Collective, ...]:
    return hccl_names.OPERATORS[operator] if operator else tuple(Collective)


def _unknown(what: str, word: str, known: list[str]) -> InputError:
    from difflib import get_close_matches

    hint = "".join(f" (did you mean {close}?)" for close in get_close_matches(word, known, 1))
    return InputError(f"{word!r} is no {what}{hint}; expected one of {', '.join(known)}")
