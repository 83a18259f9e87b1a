"""Tuning files, which `hccl-mpi tune` writes and `tuning=` loads. See docs/tuning.md.

Every version that was ever written must keep loading, with the same meaning. Unknown keys are
ignored, so only a change that an older reader must not overlook needs a new version.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from hccl_mpi.executors import Call, names
from hccl_mpi.formatting import format_count
from hccl_mpi.result_codes import InputError, Result
from hccl_mpi.rules import Choice
from hccl_mpi.schedule.collectives import PAIR_COUNTS, Collective
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.topology import Topology
from hccl_mpi.topology.profile import Layer, Profile
from hccl_mpi.topology.rank_table.fields import MAX_RANKS, Field, read_json

FORMAT = "hccl-mpi tuning"
VERSION = 2
MAX_FILE_BYTES = 4 << 20
MAX_ENTRIES = 4096
ANY_SIZE = 1 << 62
MAX_LANES = 64  # Of the format. The selector cuts lanes and slices down to what it can run.
FIGURES = 1e-6, 1e9  # The range of those in a profile.
_LAYER_KEYS = "latency_us", "message_us", "gbits"
# Their ranks know no common size, so one choice serves all their calls.
UNSIZED = frozenset({*PAIR_COUNTS, Collective.BARRIER})

Shape = tuple[int, ...]  # The ranks on each host, most first.


class Entry(NamedTuple):
    """For calls whose bytes, rounded up to a power of two, are within the bounds."""

    collective: Collective
    min_bytes: int
    max_bytes: int
    choice: Choice

    def as_json(self) -> dict[str, Any]:
        bounds = {"min_bytes": self.min_bytes, "max_bytes": self.max_bytes}
        return {
            "collective": self.collective.method,
            **({} if self.collective in UNSIZED else bounds),
            **self.choice._asdict(),
        }


@dataclass(frozen=True)
class Tuning:
    shape: Shape
    entries: tuple[Entry, ...]
    profile: tuple[tuple[str, Layer], ...] = ()  # By the fields of `Profile`.
    serves_any_job: bool = False  # From version 2 on.

    @cached_property
    def digest(self) -> str:
        """Of the meaning, so that ranks may hold differently saved copies."""
        meaning = (
            self.shape,
            self.serves_any_job,
            [entry.as_json() for entry in sorted(self.entries)],
            self.profile,
        )
        return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()

    def preset(self, call: Call) -> Choice | None:
        """None for a communicator of another shape, such as one split off the tuned one."""
        for collective, min_bytes, max_bytes, choice in self.entries:
            if collective is call.collective and min_bytes <= call.nbytes <= max_bytes:
                return choice if shape_of(call.topology) == self.shape else None
        return None

    def check_job(self, path: str, topology: Topology, world_size: int) -> None:
        """Version 1 must be for this communicator, or for the job of which it is a part."""
        shape, is_part = shape_of(topology), topology.size < world_size == sum(self.shape)
        if not (self.serves_any_job or is_part or shape == self.shape):
            raise InputError(
                f"{path}: was tuned for {_describe(self.shape)}, but the communicator has "
                f"{_describe(shape)}; run `hccl-mpi tune` on this job, or do without the file"
            )


def shape_of(topology: Topology) -> Shape:
    return tuple(sorted(map(len, topology.hosts), reverse=True))


def _describe(shape: Shape) -> str:
    hosts = (f"{format_count(count, 'host')} of {n}" for n, count in Counter(shape).items())
    return f"{format_count(sum(shape), 'rank')} ({', '.join(hosts)})"


def tuning_text(
    shape: Shape,
    gains: Iterable[tuple[Entry, float]],
    measured_on: Mapping[str, Any],
    profile: Mapping[str, Layer],
) -> str:
    """With one choice to a line, for people who edit or compare such files."""
    head = {"format": FORMAT, "version": VERSION, "measured_on": measured_on}
    members = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
    layers = ",".join(f'\n    "{name}": {json.dumps(_as_json(it))}' for name, it in profile.items())
    choices = ",".join(
        f"\n    {json.dumps(entry.as_json() | {'speedup': round(gain, 2)})}"
        for entry, gain in gains
    )
    members += (
        f'  "profile": {{{layers}\n  }}',
        f'  "ranks_per_host": {json.dumps(shape)}',
        f'  "choices": [{choices}\n  ]',
    )
    return "{\n" + ",\n".join(members) + "\n}\n"


def _as_json(layer: Layer) -> dict[str, float]:
    figures = layer.latency * 1e6, layer.per_message * 1e6, layer.gbits
    return {key: float(f"{each:.4g}") for key, each in zip(_LAYER_KEYS, figures, strict=True)}


def _profile(field: Field | None) -> tuple[tuple[str, Layer], ...]:
    layers = []
    for name in Profile._fields:
        if given := field and field.get(name):
            latency, message, gbits = (given[key].number(*FIGURES) for key in _LAYER_KEYS)
            layers.append((name, Layer(latency / 1e6, message / 1e6, 8e-9 / gbits)))
    return tuple(layers)


def load_tuning(path: str) -> Tuning:
    document = read_json(Path(path), MAX_FILE_BYTES)
    document["format"].word([FORMAT])
    version = document["version"].integer(1 << 30, lowest=1)
    if version > VERSION:
        raise InputError(
            f"{path}: has version {version}, but this hccl_mpi reads up to version {VERSION}; "
            "upgrade it, or run `hccl-mpi tune` again",
            Result.NOT_SUPPORT,
        )
    if version == 1 or document.get("choices"):
        listed = document["ranks_per_host"].entries(MAX_RANKS)
        hosts = [each.integer(MAX_RANKS, lowest=1) for each in listed]
        fields = {_entry(each): each for each in document["choices"].entries(MAX_ENTRIES, least=0)}
    else:
        hosts, fields = [], {}
    entries = sorted(fields)
    for first, second in pairwise(entries):
        if first.collective is second.collective and second.min_bytes <= first.max_bytes:
            raise fields[second].problem(f"overlaps the sizes of {fields[first].path}")
    profile = _profile(document.get("profile")) if version > 1 else ()
    return Tuning(tuple(sorted(hosts, reverse=True)), tuple(entries), profile, version > 1)


def _entry(field: Field) -> Entry:
    collective = Collective[field["collective"].word([each.method for each in Collective]).upper()]
    lower, upper = field.get("min_bytes"), field.get("max_bytes")
    if collective in UNSIZED and (bound := lower or upper):
        raise bound.problem(f"must be left out: {collective.method} has one choice for all sizes")
    min_bytes = lower.integer(ANY_SIZE) if lower else 0
    max_bytes = upper.integer(ANY_SIZE) if upper else ANY_SIZE
    if min_bytes and 1 << (min_bytes - 1).bit_length() > max_bytes:
        raise field.problem(f"has no power of two from {min_bytes} to {max_bytes} bytes")
    choice = Choice(
        field["executor"].word(names(collective)),
        LinkKind(field["link"].word([link.value for link in LinkKind])),
        field["slice_bytes"].integer(ANY_SIZE, lowest=1),
        field["lanes"].integer(MAX_LANES, lowest=1),
    )
    return Entry(collective, min_bytes, max_bytes, choice)
