"""JSON values that know their place in a file, so that every error names file and field."""

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hccl_mpi.result_codes import InputError, Result

MAX_RANKS = 1 << 17
MAX_NESTING = 32
MAX_ITEMS = 1 << 23  # Commas and opening brackets. Parsing takes up to 100 bytes for each.
# A topo file needs the first at most, and a rank with every level and address the second.
MAX_OBJECTS_WITHOUT_RANKS, MAX_OBJECTS_PER_RANK = 1 << 18, 256
MAX_NAME_LENGTH = 1024
_WHOLE_NUMBER = re.compile(r"\s*\+?([0-9]{1,18})(\.0*)?\s*")
_REPEATED = object()


class Field:
    __slots__ = ("_key", "_parent", "value")

    def __init__(self, value: Any, key: str | int, parent: "Field | None" = None) -> None:
        self.value = value
        self._key = key
        self._parent = parent

    @property
    def path(self) -> str:
        if self._parent is None:
            return ""
        step = f"[{self._key}]" if isinstance(self._key, int) else f".{self._key}"
        return (self._parent.path + step).removeprefix(".")

    def problem(self, complaint: str, code: Result = Result.PARA) -> InputError:
        root = self
        while root._parent is not None:
            root = root._parent
        return InputError(f"{root._key}: {self.path or 'the top level'} {complaint}", code)

    def must_be(self, expectation: str) -> InputError:
        return self.problem(f"must be {expectation}, not {reprlib.repr(self.value)}")

    def get(self, key: str) -> "Field | None":
        """A member of this object, or None if it is absent, null or an empty string."""
        if not isinstance(self.value, dict):
            raise self.must_be("an object")
        value = self.value.get(key)
        if value is _REPEATED:
            raise Field(None, key, self).problem("is given twice, with different values")
        return None if value is None or value == "" else Field(value, key, self)

    def __getitem__(self, key: str) -> "Field":
        member = self.get(key)
        if member is None:
            raise Field(None, key, self).problem("is missing")
        return member

    def entries(self, most: int, least: int = 1) -> list["Field"]:
        if not isinstance(self.value, list):
            raise self.must_be("a list")
        if not least <= len(self.value) <= most:
            raise self.problem(f"must have {least} to {most} entries, not {len(self.value)}")
        return [Field(value, index, self) for index, value in enumerate(self.value)]

    def optional_entries(self, key: str, most: int) -> list["Field"]:
        member = self.get(key)
        return member.entries(most, least=0) if member else []

    def integer(self, highest: int, lowest: int = 0) -> int:
        number = self.value
        if isinstance(number, str | float) and (found := _WHOLE_NUMBER.fullmatch(str(number))):
            number = int(found[1])
        if type(number) is not int or not lowest <= number <= highest:
            raise self.must_be(f"a whole number from {lowest} to {highest}")
        return number

    def number(self, lowest: float, highest: float) -> float:
        try:
            number = float(self.value) if type(self.value) in (str, int, float) else math.nan
        except (ValueError, OverflowError):
            number = math.nan
        if not lowest <= number <= highest:
            raise self.must_be(f"a number from {lowest:g} to {highest:g}")
        return number

    def name(self) -> str:
        text = str(self.value).strip() if type(self.value) in (str, int) else ""
        if not 0 < len(text) <= MAX_NAME_LENGTH:
            raise self.must_be(f"a name of 1 to {MAX_NAME_LENGTH} characters")
        return unicodedata.normalize("NFC", text)

    def word(self, choices: Collection[str]) -> str:
        """One of `choices`, in any letter case."""
        text = self.value.strip().upper() if isinstance(self.value, str) else None
        for choice in choices:
            if choice.upper() == text:
                return choice
        raise self.must_be(" or ".join(choices))

    def check_count(self, key: str, actual: int, list_key: str) -> None:
        """A count may be left out, but must not contradict its list."""
        count = self.get(key)
        if count and (stated := count.integer(2**32)) != actual:
            raise count.problem(f"is {stated}, but {list_key} holds {actual}")


def rank_order(entries: Sequence[Field]) -> list[int]:
    """For each rank in turn, the index of the entry with that `rank_id`. Each appears once."""
    found: dict[int, int] = {}
    for index, entry in enumerate(entries):
        rank = entry["rank_id"].integer(MAX_RANKS - 1)
        if found.setdefault(rank, index) != index:
            raise entry["rank_id"].problem(f"repeats rank {rank} of {entries[found[rank]].path}")
    for rank in range(len(entries)):
        if rank not in found:
            raise entries[found[max(found)]]["rank_id"].problem(
                f"is {max(found)} in a table of {len(entries)} ranks, and rank {rank} is missing"
            )
    return [found[rank] for rank in range(len(entries))]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file within the limits may still need more memory than this process may use."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is left", Result.MEMORY) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", Result.OPEN_FILE_FAILURE) from None


def read_json(path: Path, most_bytes: int) -> Field:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r}: a path cannot hold a null character")
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size  # It is 0 for a pipe.
        if size > most_bytes or len(content := file.read(size or most_bytes + 1)) > most_bytes:
            raise InputError(f"{path}: larger than the limit of {most_bytes >> 20} MiB")
        return Field(_parse(path, content), str(path))


def _parse(path: Path, content: bytes) -> Any:
    # Counting is quick, where parsing would take seconds and gigabytes.
    if content.count(b'"rank_id"') > MAX_RANKS:
        raise InputError(f"{path}: has a rank_id for more than the limit of {MAX_RANKS} ranks")
    if sum(map(content.count, b"{[,")) > MAX_ITEMS:
        raise InputError(f"{path}: has more than the limit of {MAX_ITEMS} objects, lists and items")
    try:
        document = json.loads(content, object_pairs_hook=_counting_objects(path))
        if not _nests_too_deeply(document):
            return document
    except RecursionError:
        pass
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}{_surroundings(error)}") from None
    raise InputError(f"{path}: nested deeper than the limit of {MAX_NESTING} levels")


def _surroundings(error: ValueError) -> str:
    """They show a comment or a trailing comma, which the parser's own words do not name."""
    if not isinstance(error, json.JSONDecodeError):
        return ""
    text = " ".join(error.doc[max(0, error.pos - 20) : error.pos + 20].split())
    return f", near {text!r}" if error.doc else "; the file is empty"


def _counting_objects(path: Path) -> Callable[[list[tuple[str, Any]]], dict[str, Any]]:
    """Stops the parser early in a large file that is no table."""
    room = MAX_OBJECTS_WITHOUT_RANKS

    def counted(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal room
        members = _object(pairs)
        room += MAX_OBJECTS_PER_RANK if "rank_id" in members else -1
        if room < 0:
            raise InputError(
                f"{path}: has more than the limit of {MAX_OBJECTS_WITHOUT_RANKS} objects, "
                f"and {MAX_OBJECTS_PER_RANK} more for each rank_id"
            )
        return members

    return counted


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Marks keys that contradict themselves, where JSON would let the last one win."""
    members = dict(pairs)
    if len(members) < len(pairs):
        members.update({key: _REPEATED for key, value in pairs if value != members[key]})
    return members


def _nests_too_deeply(document: Any) -> bool:
    containers = [document] if type(document) in (dict, list) else []
    for _ in range(MAX_NESTING):
        containers = [
            member
            for container in containers
            for member in (container.values() if type(container) is dict else container)
            if type(member) in (dict, list)
        ]
    return bool(containers)
