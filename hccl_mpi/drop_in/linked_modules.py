"""Imports an extension module that a compiled program has linked into itself."""

import ctypes
import sys
from ctypes import py_object, pythonapi
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class LinkedModule:
    """Its finder and its loader. `initialize` is the address of its PyInit function."""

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
