"""A communicator's options, from keywords and else from the environment."""

import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from hccl_mpi.records import NamedTuple
from hccl_mpi.result_codes import InputError
from hccl_mpi.schedule.call import DEFAULT_BUFFER_SIZE
from hccl_mpi.schedule.program import LinkKind

if TYPE_CHECKING:
    from hccl_mpi.selection import Forced

SMALLEST_BUFFER = 128
LARGEST_BUFFER = 1 << 40
_SWITCH_WORDS = {"true": True, "false": False, "1": True, "0": False, "on": True, "off": False}


class EngineSetting(NamedTuple):
    """What one of HCCL's expansion modes means here."""

    word: str
    engine: str = "auto"
    link: LinkKind | None = None
    replays: bool = True


ENGINE_SETTINGS = {
    setting.word.lower(): setting
    for setting in (
        EngineSetting("auto"),
        EngineSetting("host", "host"),
        EngineSetting("HOST_TS", "host"),
        EngineSetting("aicpu", "aicpu"),
        EngineSetting("AI_CPU", "aicpu"),
        EngineSetting("AICPU_TS", "aicpu"),
        EngineSetting("AICPU_CacheDisable", "aicpu", replays=False),
        EngineSetting("AIV", link=LinkKind.shared_memory),
        EngineSetting("CCU_MS", link=LinkKind.shared_memory),
        EngineSetting("CCU_SCHED", link=LinkKind.single_copy),
    )
}


class RetryLimits(NamedTuple):
    most: int = 1
    hold_seconds: float = 5.0  # Before the first retry.
    interval_seconds: float = 1.0  # Before each later one.


class Options(NamedTuple):
    algo: "Forced | None" = None
    engine: EngineSetting = ENGINE_SETTINGS["auto"]
    links: str = "auto"
    buffer_size: int = DEFAULT_BUFFER_SIZE
    deterministic: bool | str = True
    gpu_path: str = "staged"
    timeout: float | None = None
    rank_table: str | None = None
    tuning: str | None = None
    trace: str | None = None
    checks_signatures: bool = True
    logs_entries: bool = False
    debug_topics: frozenset[str] = frozenset()
    retry_levels: frozenset[int] = frozenset()
    retry_limits: RetryLimits = RetryLimits()

    def shared(self) -> dict[str, str]:
        """What must be the same on all ranks. Files are compared by their contents instead."""
        return {
            "algo": str(self.algo or "automatic"),
            "engine": self.engine.word,
            "links": self.links,
            "buffer_size": str(self.buffer_size),
            "deterministic": "strict" if self.deterministic == "strict" else "not strict",
            "gpu_path": self.gpu_path,
            "inconsistent_check": "on" if self.checks_signatures else "off",
            "HCCL_MPI_TRACE": "set" if self.trace else "unset",
        }


def read_options(keywords: Mapping[str, Any], environment: Mapping[str, str]) -> Options:
    """A keyword beats its variable. None and an empty variable mean that it is not set."""
    if unknown := sorted(set(keywords) - set(_KEYWORDS)):
        raise InputError(f"unknown option {unknown[0]!r}, expected one of {', '.join(_KEYWORDS)}")
    values = {}
    for field, (variable, read_variable) in _VARIABLES.items():
        if keywords.get(field) is not None:
            reader = _buffer_bytes if field == "buffer_size" else read_variable  # Its unit differs.
            values[field] = _read(field, keywords[field], reader)
        elif text := environment.get(variable, "").strip():
            values[field] = _read(variable, text, read_variable)
    return Options(**values)


def misspelt_variables(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each with the name that was probably meant. HCCL has too many variables to list them all."""
    known = [*(name for name, _ in _VARIABLES.values()), *_READ_ELSEWHERE, *INERT_VARIABLES]
    for name in environment:
        if name.upper().startswith("HCCL_") and name not in known:
            from difflib import get_close_matches

            close = get_close_matches(name.upper(), known, 1, cutoff=0.85)
            close += [each for each in known if _ends_alike(name.upper(), each)]
            if close and close[0] not in INERT_VARIABLES:
                yield name, close[0]


def _ends_alike(name: str, known: str) -> bool:
    """Whether `name` has only the last word of `known`, or a longer form of it."""
    word = name.removeprefix("HCCL_").removeprefix("MPI_")
    return "_" not in word and word.startswith(known.rpartition("_")[2])


class _Expected(Exception):
    """Says what a value should have been."""


def _read(name: str, value: Any, reader: Callable[[Any], Any]) -> Any:
    try:
        return reader(value)
    except _Expected as expected:
        raise InputError(f"{name} is {value!r:.200}, expected {expected}") from None
    except InputError as problem:
        message = str(problem) if name in str(problem) else f"{name}: {problem}"
        raise InputError(message, problem.code) from None


def _word(meanings: Mapping[str, object], value: Any) -> object:
    word = str(value).strip().lower()
    if word not in meanings:
        raise _Expected(f"one of {', '.join(meanings)}")
    return meanings[word]


def _algo(value: Any) -> "Forced | None":
    from hccl_mpi.selection import parse_algo

    if not isinstance(value, str):
        raise _Expected("a string such as 'ring' or 'allreduce=level0:NA;level1:NHR'")
    return None if value.strip().lower() in ("", "auto") else parse_algo(value)


def _buffer_bytes(value: Any) -> int:
    whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
    if not (whole and SMALLEST_BUFFER <= int(value) <= LARGEST_BUFFER):
        raise _Expected(f"a whole number of bytes from {SMALLEST_BUFFER} to 2**40")
    return int(value)


def _buffer_megabytes(text: str) -> int:
    if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= LARGEST_BUFFER >> 20):
        raise _Expected(f"a whole number of MB from 1 to {LARGEST_BUFFER >> 20}, with no unit")
    return int(text) << 20


def _seconds(value: Any) -> float | None:
    try:
        seconds = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not seconds >= 0:
        raise _Expected("a number of seconds such as 30 or 0.5, or 0 for no limit")
    return seconds if 0 < seconds < math.inf else None


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not value:
        raise _Expected("the path of a file")
    return os.path.expanduser(os.fsdecode(value))


_DEBUG_TOPICS = ("alg", "task", "resource")


def _debug_topics(text: str) -> frozenset[str]:
    words = frozenset(word.strip() for word in text.removeprefix("^").lower().split(",")) - {""}
    if not words <= set(_DEBUG_TOPICS):
        raise _Expected("a comma list of ALG, TASK and RESOURCE; a leading ^ means all but those")
    return frozenset(_DEBUG_TOPICS) - words if text.startswith("^") else words


def _settings(text: str, ranges: Mapping[str, range], example: str) -> dict[str, int]:
    """Of a list such as `a:1,b:2`."""
    found: dict[str, int] = {}
    for entry in filter(None, "".join(text.lower().split()).replace(";", ",").split(",")):
        key, _, word = entry.partition(":")
        number = int(word) if word.isdecimal() and len(word) < 10 else -1
        if number not in ranges.get(key, ()) or found.setdefault(key, number) != number:
            raise _Expected(example)
    return found


def _retry_levels(text: str) -> frozenset[int]:
    example = "some of L0, L1 and L2, each once with :0 or :1, such as L1:1,L2:0"
    switches = _settings(text, dict.fromkeys(("l0", "l1", "l2"), range(2)), example)
    return frozenset(int(key[1]) for key, is_on in switches.items() if is_on)


def _retry_limits(text: str) -> RetryLimits:
    ranges = {"maxcnt": range(1, 11), "holdtime": range(60001), "intervaltime": range(60001)}
    example = (
        "MaxCnt:1 to 10, HoldTime:0 to 60000 and IntervalTime:0 to 60000 ms, each once at most"
    )
    given, usual = _settings(text, ranges, example), RetryLimits()
    return RetryLimits(
        given.get("maxcnt", usual.most),
        given.get("holdtime", 1000 * usual.hold_seconds) / 1000,
        given.get("intervaltime", 1000 * usual.interval_seconds) / 1000,
    )


# HCCL's other keys govern hardware that is not here. They are accepted so that scripts carry over.
_INERT_DFS_KEYS = (
    "cluster_heartbeat",
    "stuck_detection",
    "task_exception",
    "connection_fault_detection_time",
    "task_monitor_interval",
)


def _checks_signatures(text: str) -> bool:
    words = set()
    for entry in filter(None, "".join(text.lower().split()).replace(";", ",").split(",")):
        key, _, word = entry.partition(":")
        if key == "inconsistent_check" and word in ("on", "first", "off"):
            words.add(word)
        elif key not in _INERT_DFS_KEYS or not word:
            raise _Expected("key:value pairs such as inconsistent_check:on or :off")
    if len(words) > 1:
        raise _Expected("one value for inconsistent_check")
    return "off" not in words


_KEYWORDS = (
    "algo",
    "engine",
    "links",
    "buffer_size",
    "deterministic",
    "gpu_path",
    "timeout",
    "rank_table",
    "tuning",
)
_DETERMINISM = {**_SWITCH_WORDS, "strict": "strict", "2": "strict"}
_VARIABLES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "algo": ("HCCL_ALGO", _algo),
    "engine": ("HCCL_OP_EXPANSION_MODE", partial(_word, ENGINE_SETTINGS)),
    "links": ("HCCL_MPI_LINKS", partial(_word, {"auto": "auto", "p2p": "p2p"})),
    "buffer_size": ("HCCL_BUFFSIZE", _buffer_megabytes),
    "deterministic": ("HCCL_DETERMINISTIC", partial(_word, _DETERMINISM)),
    "gpu_path": ("HCCL_MPI_GPU_PATH", partial(_word, {"staged": "staged", "direct": "direct"})),
    "timeout": ("HCCL_EXEC_TIMEOUT", _seconds),
    "rank_table": ("RANK_TABLE_FILE", _path),
    "tuning": ("HCCL_MPI_TUNING", _path),
    "trace": ("HCCL_MPI_TRACE", _path),
    "checks_signatures": ("HCCL_DFS_CONFIG", _checks_signatures),
    "logs_entries": ("HCCL_ENTRY_LOG_ENABLE", partial(_word, _SWITCH_WORDS)),
    "debug_topics": ("HCCL_DEBUG_CONFIG", _debug_topics),
    "retry_levels": ("HCCL_OP_RETRY_ENABLE", _retry_levels),
    "retry_limits": ("HCCL_OP_RETRY_PARAMS", _retry_limits),
}
_READ_ELSEWHERE = (
    "HCCL_MPI_CUDA_AWARE",
    "HCCL_MPI_INTERPOSE",
    "HCCL_MPI_PROFILE",
    "HCCL_MPI_SUMMARY",
    "HCCL_TOPO_FILE_PATH",
)
# Job scripts for NPUs export these, and they mean nothing on CPUs.
INERT_VARIABLES = (
    "HCCL_CONNECT_TIMEOUT",
    "HCCL_IF_IP",
    "HCCL_INTRA_ROCE_ENABLE",
    "HCCL_SOCKET_IFNAME",
    "HCCL_USE_NEW_SELECTOR",
)
