"""Compiles the GPU's kernels into csrc/device/fold_ptx.h, and assembles the result with ptxas.

usage: python ci/make_ptx.py NVIDIA [--check]

NVIDIA is the folder of NVIDIA's wheels, which `ci/check-gpu --prepare` puts in .env/cuda/nvidia.
With --check it writes nothing, and fails if the file is out of date.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "csrc"
TARGET = SOURCES / "device" / "fold_ptx.h"
OPTIONS = ("--gpu-architecture=compute_60", "--std=c++17", "--fmad=false", f"-I{SOURCES}")
ASSEMBLED_FOR = ("sm_60", "sm_90")
HEADING = """\
/* Generated from fold_kernels.h by ci/make_ptx.py. Do not edit. */
#pragma once

static const char FOLD_PTX[] =
"""


def compile_kernels(nvidia: Path) -> str:
    libraries = nvidia / "cuda_nvrtc" / "lib"
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(next(libraries.glob("libnvrtc.so.*"))))
    program = ctypes.c_void_p()

    def output(name: str) -> str:
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size := ctypes.c_size_t()))
        getattr(nvrtc, f"nvrtcGet{name}")(program, text := ctypes.create_string_buffer(size.value))
        return text.value.decode()

    source = b'#include "device/fold_kernels.h"'
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"fold.cu", 0, None, None)
    options = (ctypes.c_char_p * len(OPTIONS))(*map(str.encode, OPTIONS))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
    if (log := output("ProgramLog")) or failed:
        sys.exit(log or f"NVRTC failed with error {failed}")
    lines = (" ".join(line.partition("//")[0].split()) for line in output("PTX").splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def check_arithmetic(ptx: str) -> None:
    """The stand-in cannot see these: the driver may fuse whatever names no rounding."""
    if found := re.search(r"\b(fma|mad)\S*\.f(32|64)|\.ftz|\b(add|sub|mul)\.f(32|64)", ptx):
        sys.exit(f"the PTX has {found[0]}, which may round differently from the CPU")


def assemble(nvidia: Path, ptx: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "fold.ptx")).write_text(ptx)
        for architecture in ASSEMBLED_FOR:
            options = [f"--gpu-name={architecture}", "--warning-as-error", "--warn-on-spills"]
            command = [nvidia / "cuda_nvcc" / "bin" / "ptxas", *options, source]
            subprocess.run(command, cwd=folder, check=True)


def as_header(ptx: str) -> str:
    lines = (line.replace('"', '\\"') for line in ptx.splitlines())
    return HEADING + "\n".join(f'"{line}\\n"' for line in lines) + ";\n"


def main(nvidia: Path, only_checks: bool) -> None:
    ptx = compile_kernels(nvidia)
    check_arithmetic(ptx)
    assemble(nvidia, ptx)
    if not only_checks:
        TARGET.write_text(as_header(ptx))
    elif TARGET.read_text() != as_header(ptx):
        sys.exit(f"{TARGET} is out of date; run python ci/make_ptx.py {nvidia}")


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--check"]):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), "--check" in sys.argv)
