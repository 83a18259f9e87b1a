"""For a compiled program that starts Python itself, and gets the one that we have started."""

import ctypes
import itertools
import os
import shutil
import site
import sys
from contextlib import suppress
from ctypes import py_object, pythonapi
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


def begin() -> None:
    """Gives it the variables and the packages that a Python of its own would have now."""
    _read_variables_again()
    ours = site.getsitepackages()
    last = [each for each in sys.path if each in ours]
    first = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:] = [*map(os.path.abspath, first), *(each for each in sys.path if each not in ours)]
    for folder in filter(os.path.isdir, _programs_site_folders()):
        if folder in ours:  # Its .pth files have run already.
            sys.path.append(folder)
        else:
            site.addsitedir(folder)
    sys.path[:] = dict.fromkeys([*sys.path, *last])


def _read_variables_again() -> None:
    entries: Any = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    lines: list[bytes] = [*itertools.takewhile(bool, entries)]
    pairs = [each.partition(b"=") for each in lines]
    current = {name: value for name, _, value in pairs if name}
    for name in os.environb.keys() - current:
        del os.environb[name]
    os.environb.update(current.items() - os.environb.items())


def _programs_site_folders() -> list[str]:
    """An embedded Python takes its virtual environment from the `python3` on PATH."""
    users = [] if os.environ.get("PYTHONNOUSERSITE") else [site.getusersitepackages()]
    shared = [*users, *site.getsitepackages([sys.base_prefix])]
    prefix = Path(shutil.which("python3") or "").parent.parent
    if not (settings := prefix / "pyvenv.cfg").exists():
        return shared
    has_shared = b"include-system-site-packages = true" in settings.read_bytes()
    return site.getsitepackages([str(prefix)]) + (shared if has_shared else [])


def flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()


def add_module(name: int, initialize: int) -> None:
    """In place of PyImport_AppendInittab, which works only before Python starts."""
    sys.meta_path.insert(0, LinkedModule(ctypes.string_at(name).decode(), initialize))


class LinkedModule:
    """Finds and loads an extension module that the program has linked into itself. `initialize` is
    the address of its PyInit function."""

    def __init__(self, name: str, initialize: int) -> None:
        self._name, self._initialize = name, ctypes.PYFUNCTYPE(ctypes.c_void_p)(initialize)
        self._definition: ctypes.c_void_p | None = None

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, origin="built-in") if name == self._name else None

    def create_module(self, spec: ModuleSpec) -> Any:
        made = ctypes.c_void_p(self._initialize())
        if isinstance(module := ctypes.cast(made, py_object).value, ModuleType):
            return module
        self._definition = made
        create = ctypes.PYFUNCTYPE(py_object, ctypes.c_void_p, py_object, ctypes.c_int)
        return create(("PyModule_FromDefAndSpec2", pythonapi))(made, spec, sys.api_version)

    def exec_module(self, module: ModuleType) -> None:
        if self._definition:
            pythonapi.PyModule_ExecDef(py_object(module), self._definition)
