"""Write a file as `open(path, "wb")` would, but whole or not at all."""

import contextlib
import errno
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A symbolic link stays one, and a file that is there keeps its mode and owner."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        with open(path, "wb") as file:  # A pipe or a device must not be replaced.
            yield file
        return
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _open_like(draft, target) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _open_like(draft: Path, target: Path) -> BinaryIO:
    if not target.exists():
        return draft.open("xb")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    old = target.stat()
    draft.touch(0o600, exist_ok=False)  # Private until it has the old file's permissions.
    with contextlib.suppress(AttributeError, PermissionError):
        os.chown(draft, old.st_uid, old.st_gid)
    draft.chmod(stat.S_IMODE(old.st_mode))
    return draft.open("wb")
