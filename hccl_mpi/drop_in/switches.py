"""The settings that count before MPI starts."""

import os
from collections.abc import Mapping
from typing import TypeVar

from hccl_mpi.result_codes import InputError

T = TypeVar("T")

FILES_VARIABLE = "HCCL_MPI_RUN_LOAD"  # From `hccl-mpi run` to the Python inside the program.

_SUMMARIES = {"": "", "0": "", "false": "", "1": "job", "true": "job", "all": "all"}
_SWITCHES = {"": None, "0": False, "false": False, "1": True, "true": True}


def wanted_summary(given: bool | str | None) -> str:
    """Of the "job", of "all" ranks too, or none."""
    if given is None:
        return _meaning("HCCL_MPI_SUMMARY", os.environ.get("HCCL_MPI_SUMMARY", ""), _SUMMARIES)
    return _meaning("summary", given, _SUMMARIES)


def wanted_profile(given: str | None) -> str:
    """The file's whole path, since the program may change its directory; or none."""
    path = (os.environ.get("HCCL_MPI_PROFILE", "") if given is None else given).strip()
    if (path or given is not None) and not path.lower().endswith((".html", ".htm", ".json")):
        name = "HCCL_MPI_PROFILE" if given is None else "--profile"
        raise InputError(
            f"{name} is {path!r:.80}, expected a file name that ends in .html or .json"
        )
    return os.path.abspath(os.path.expanduser(path)) if path else ""


def wanted_interposition() -> bool | None:
    """None unless HCCL_MPI_INTERPOSE is set."""
    return _meaning("HCCL_MPI_INTERPOSE", os.environ.get("HCCL_MPI_INTERPOSE", ""), _SWITCHES)


def _meaning(name: str, value: object, meanings: Mapping[str, T]) -> T:
    word = str(value).strip().lower()
    if word not in meanings:
        expected = ", ".join(sorted(filter(None, meanings), key=lambda each: (each == "all", each)))
        raise InputError(f"{name} is {value!r:.80}, expected one of {expected}")
    return meanings[word]
