"""Writes the tools' files so that a failure never costs the file that was there."""

import os
import secrets
import shutil
from pathlib import Path

from hccl_mpi.result_codes import InputError, Result


def check_writable(path: Path) -> None:
    """For use before a long measurement, whose results would otherwise be lost."""
    folder = path.resolve().parent
    if path.is_dir():
        complaint = "is a directory"
    elif not folder.is_dir():
        complaint = f"there is no directory {folder}"
    elif not os.access(path if path.exists() else folder, os.W_OK):
        complaint = "no permission to write it"
    else:
        return
    raise InputError(f"{path}: {complaint}", Result.OPEN_FILE_FAILURE)


def replace_file(path: Path, content: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which must stay what it is.
            path.write_bytes(content)
        else:
            _swap_in(path.resolve(), content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", Result.OPEN_FILE_FAILURE) from None


def _swap_in(target: Path, content: bytes) -> None:
    draft = target.with_name(f".hccl-mpi-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
