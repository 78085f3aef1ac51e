"""Writing files whole, and never over a file that somebody else wrote."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mer_core.errors import CannotWrite, UserError

_MARK_WITHIN = 1 << 20  # bytes from either end of a file
_REPLACE_SECONDS = (0.05, 0.2, 0.5, 1, 2)  # waits between tries


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn the system's refusal into a message that names the file and the cause."""
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"cannot write to {path}: {error.strerror or 'the disk may be full'}") from None


def draft_of(path: Path) -> Path:
    return path.with_name(f".mer-{uuid.uuid4().hex}.part")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write, which then takes the file's place. Readers see the whole file or none."""
    draft = draft_of(path)
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            for seconds in _REPLACE_SECONDS:
                try:
                    draft.replace(path)
                    return
                except PermissionError:  # on Windows, while another process reads the file
                    time.sleep(seconds)
            draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty: give a new folder")


def require_ours(path: Path, mark: bytes) -> Path:
    """Refuse a file that exists and lacks the `mark` that every file of its kind gets from us."""
    if not path.exists():
        return path
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(_MARK_WITHIN)
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _MARK_WITHIN))
            if mark in start or mark in stream.read():
                return path
    raise UserError(f"{path} exists, and this command did not write it: give another name")


def outside_data(out: Path, folders: Iterable[Path]) -> Path:
    for folder in folders:
        if out.resolve().is_relative_to(folder.expanduser().resolve()):
            raise UserError(
                f"{out} lies inside {folder}, and datasets are never written to: choose another place"
            )
    return out
