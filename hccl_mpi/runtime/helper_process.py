"""The command for a second Python, which C starts for work that this one cannot do any more."""

import os
import sys

_HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))


def python_command(module: str, function: str, argument: str = "") -> list[bytes]:
    """It finds the modules that this Python does, and runs none of the user's start-up files."""
    code = f"import sys; sys.path[:] = sys.argv[2:]; from {module} import {function}; {function}()"
    words = sys.executable, "-ISB", "-c", code, argument, _HOME, *map(os.path.abspath, sys.path)
    return list(map(os.fsencode, words))
