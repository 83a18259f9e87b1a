"""Checks csrc/device/cuda_api.h against NVIDIA's cuda.h.

usage: python ci/check_cuda_api.py FOLDER_OF_CUDA_H

Our header goes into one program with NVIDIA's, with a prefix on each of its names, and the compiler
compares every constant, type, field and function.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HEADER = Path(__file__).parents[1] / "csrc" / "device" / "cuda_api.h"
# The tags of opaque structs, such as CUctx_st, keep their names, so that handles must be the same.
NVIDIAS_NAME = re.compile(r"\b(?!\w+_st\b)CU\w+")


def same_type(one: str, other: str) -> str:
    return f"__builtin_types_compatible_p({one}, {other})"


def claims(header: str) -> Iterator[str]:
    structs = re.findall(r"typedef struct \{(.*?)\} (\w+);", header, re.S)
    constants = re.findall(r"\b(CU\w+) = ", header)
    for name in constants:
        yield f"(long){name} == (long)our_{name}"
    for body, name in structs:
        yield f"sizeof({name}) == sizeof(our_{name}) && _Alignof({name}) == _Alignof(our_{name})"
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            yield f"offsetof({name}, {field}) == offsetof(our_{name}, {field})"
            yield same_type(*(f"typeof((({side}{name} *)0)->{field})" for side in ("", "our_")))
    for name in set(NVIDIAS_NAME.findall(header)) - {*constants, *(name for _, name in structs)}:
        yield same_type(name, f"our_{name}")
    for name, parameters in re.findall(r"\bX\((cu\w+),([^)]*)\)", header.replace("\\\n", "")):
        yield same_type(f"typeof({name})", f"CUresult({' '.join(parameters.split())})")
        # cuda.h turns the name of an outdated symbol into that of its successor.
        yield f"sizeof TEXT_OF({name}) == {len(name) + 1}"


def main(include_folder: str) -> int:
    header = re.sub(r"/\*.*?\*/|#pragma once", "", HEADER.read_text(), flags=re.S)
    assertions = [f'_Static_assert({claim}, "{claim}");' for claim in claims(header)]
    lines = [
        "#include <cuda.h>",
        "#define QUOTED(name) #name",
        "#define TEXT_OF(name) QUOTED(name)",
        NVIDIAS_NAME.sub(r"our_\g<0>", header),
        *assertions,
    ]
    command = ["gcc", "-fsyntax-only", "-Wall", "-Werror", "-isystem", include_folder, "-xc", "-"]
    status = subprocess.run(command, input="\n".join(lines), text=True).returncode
    print(f"{len(assertions)} claims about cuda.h: {'some are false' if status else 'all hold'}")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
