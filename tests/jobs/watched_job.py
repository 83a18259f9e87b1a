"""A job that a test looks at, and sends signals to, while it runs."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time

import pytest
from launch import GRACE_SECONDS, PROGRAMS


def line(program, comment):
    """As "hangs.py:12", for the line that ends with this comment."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (
        n for n, text in enumerate(lines, 1) if re.search(rf"[#!*] {comment}( \*/)?$", text)
    )
    return f"{program}:{number}"


class WatchedJob:
    def __init__(self, words, env=None):
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, words)),
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stop in signal.SIGTERM, signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, stop)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
                break
        self._output.close()

    @property
    def output(self):
        return os.pread(self._output.fileno(), 1 << 24, 0).decode(errors="replace")

    def await_output(self, pattern, seconds=30):
        deadline = time.monotonic() + seconds
        while not (found := re.search(pattern, self.output, re.DOTALL)):
            if time.monotonic() > deadline:
                pytest.fail(f"no {pattern!r} within {seconds} s in:\n{self.output}")
            time.sleep(0.05)
        return found

    def pid_of(self, rank):
        return int(self.await_output(rf"rank {rank} is process (\d+)\s")[1])
