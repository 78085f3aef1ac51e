"""Finished work as plain files, named by key and shared by every notebook and command."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import platformdirs
import safetensors.numpy

from mer_core.errors import UserError

FORMAT = 1  # of the JSON records

Value = TypeVar("Value")


def store_folder() -> Path:
    return Path(os.environ.get("MER_CACHE") or platformdirs.user_cache_dir("mer")).expanduser().absolute()


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the whole file or none, even if the process is killed or the disk fills."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write to {path.parent}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()


def _load(name: str, parse: Callable[[bytes], Value]) -> Value | None:
    """None for an entry that is absent or damaged: either way it is computed again."""
    try:
        return parse((store_folder() / name).read_bytes())
    except (OSError, ValueError, EOFError, safetensors.SafetensorError):
        return None


def load_record(kind: str, key: str) -> dict[str, Any] | None:
    return _load(f"{kind}/{key}.json", json.loads)


def save_record(kind: str, key: str, record: dict[str, Any]) -> None:
    write_atomically(store_folder() / kind / f"{key}.json", json.dumps({"format": FORMAT, **record}).encode())


def load_inputs(key: str) -> np.ndarray | None:
    return _load(f"inputs/{key}.npy", lambda content: np.lib.format.read_array(io.BytesIO(content)))


def save_inputs(key: str, inputs: np.ndarray) -> None:
    np.save(content := io.BytesIO(), inputs, allow_pickle=False)
    write_atomically(store_folder() / "inputs" / f"{key}.npy", content.getvalue())


def load_weights(key: str) -> dict[str, np.ndarray] | None:
    return _load(f"weights/{key}.safetensors", safetensors.numpy.load)


def has_weights(key: str) -> bool:
    """From the header alone, which also states the file's length: weights run to gigabytes."""
    try:
        with safetensors.safe_open(store_folder() / "weights" / f"{key}.safetensors", "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def remove_weights(key: str) -> None:
    (store_folder() / "weights" / f"{key}.safetensors").unlink(missing_ok=True)


def save_weights(key: str, weights: dict[str, np.ndarray]) -> None:
    write_atomically(store_folder() / "weights" / f"{key}.safetensors", safetensors.numpy.save(weights))


def stored_folder(name: str, write: Callable[[Path], None]) -> Path:
    """A folder in the store, filled by `write` the first time and all at once."""
    folder = store_folder() / name
    if not folder.is_dir():
        draft = folder.with_name(f".{uuid.uuid4().hex}.part")
        try:
            write(draft)
            draft.rename(folder)
        except OSError as error:
            if not folder.is_dir():  # else another process got there first
                raise UserError(f"cannot write to {folder.parent}: {error.strerror}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
