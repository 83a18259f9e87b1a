"""The command for a second Python, which C starts for work that this one cannot do any more."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

_HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))


def python_command(module: str, function: str, argument: str = "") -> list[bytes]:
    """It finds the modules that this Python does, and runs none of the user's start-up files."""
    code = f"import sys; sys.path[:] = sys.argv[2:]; from {module} import {function}; {function}()"
    words = sys.executable or "", "-ISB", "-c", code, argument, _HOME, *_import_path()
    return list(map(os.fsencode, words))


def _import_path() -> Iterator[str]:
    """Like import, it skips what is no path, or lies in a working directory that is gone."""
    for each in sys.path:
        with suppress(TypeError, FileNotFoundError):
            yield os.path.abspath(each)
