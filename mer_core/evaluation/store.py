"""Finished work as plain files, named by key and shared by every notebook and command."""

import io
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np
import platformdirs
import safetensors.numpy

from mer_core.errors import CannotWrite

FORMAT = 1  # of the JSON records
_VERIFIED_BYTES = 20e6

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
        raise CannotWrite(f"cannot write to {path.parent}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()


def _load(name: str, parse: Callable[[bytes], Value | None]) -> Value | None:
    """None for an entry that is absent or damaged: either way it is computed again."""
    try:
        return parse((store_folder() / name).read_bytes())
    except (OSError, ValueError, EOFError):
        return None


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())


def load_record(kind: str, key: str) -> dict[str, Any] | None:
    record = _load(f"{kind}/{key}.json", json.loads)
    if not isinstance(record, dict) or "format" not in record:
        return None
    return record if record.pop("checksum", None) in (None, _checksum(record)) else None


def save_record(kind: str, key: str, record: dict[str, Any]) -> None:
    record = {"format": FORMAT, **record}
    content = json.dumps(record | {"checksum": _checksum(record)})
    write_atomically(store_folder() / kind / f"{key}.json", content.encode())


def load_inputs(key: str) -> np.ndarray | None:
    def parse(content: bytes) -> np.ndarray | None:
        whole = zlib.crc32(memoryview(content)[:-4]).to_bytes(4) == content[-4:]
        return np.lib.format.read_array(io.BytesIO(content)) if whole else None

    return _load(f"inputs/{key}.npy", parse)


def save_inputs(key: str, inputs: np.ndarray) -> None:
    np.save(content := io.BytesIO(), inputs, allow_pickle=False)
    content.write(zlib.crc32(content.getbuffer()).to_bytes(4))  # numpy ignores what follows the array
    write_atomically(store_folder() / "inputs" / f"{key}.npy", content.getvalue())


def write_weights(file: Path, weights: dict[str, np.ndarray], **notes: str) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
    write_atomically(file, safetensors.numpy.save(arrays, notes | {"checksum": _weights_checksum(arrays)}))


def read_weights(file: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and notes of a safetensors file. Raises ValueError if it is none, or is damaged."""
    try:
        with safetensors.safe_open(file, "numpy") as stream:
            weights, notes = (
                {name: stream.get_tensor(name) for name in list(stream.keys())},
                stream.metadata() or {},
            )
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(error) from None
    if notes.pop("checksum", None) not in (None, _weights_checksum(weights)):
        raise ValueError("its checksum is wrong")
    return weights, notes


def _weights_checksum(weights: dict[str, np.ndarray]) -> str:
    return str(_checksum({name: zlib.crc32(weights[name].data) for name in sorted(weights)}))


def _weights_file(key: str) -> Path:
    return store_folder() / "weights" / f"{key}.safetensors"


def load_weights(key: str) -> dict[str, np.ndarray] | None:
    try:
        return read_weights(_weights_file(key))[0]
    except ValueError:
        remove_weights(key)  # or `has_weights` would go on vouching for them
    except OSError:
        pass
    return None


def weight_notes(key: str) -> dict[str, str] | None:
    """From the header alone, which also states the file's length: weights run to gigabytes."""
    try:
        with safetensors.safe_open(_weights_file(key), "numpy") as stream:
            return stream.metadata() or {}
    except (OSError, safetensors.SafetensorError):
        return None


def has_weights(key: str, verify: bool = False) -> bool:
    """`verify` reads small files whole. Damage inside a large one shows when it is loaded."""
    if weight_notes(key) is None:
        return False
    return not verify or _weights_file(key).stat().st_size > _VERIFIED_BYTES or load_weights(key) is not None


def remove_weights(key: str) -> None:
    _weights_file(key).unlink(missing_ok=True)


def save_weights(key: str, weights: dict[str, np.ndarray], method: str) -> None:
    write_weights(_weights_file(key), weights, method=method)


def try_lock(key: str) -> filelock.BaseFileLock | None:
    """The right to compute an entry, unless somebody holds it. A process loses it when it dies."""
    lock = filelock.FileLock(store_folder() / "locks" / f"{key}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock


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
                raise CannotWrite(f"cannot write to {folder.parent}: {error.strerror}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
