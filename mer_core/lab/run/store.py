"""Finished work as plain files, named by key and shared by every notebook and command."""

import io
import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from mer_core.errors import UserError, unknown
from mer_core.lab.files import CannotWrite, draft_of, replacing, store_folder, writing_to
from mer_core.lab.run import KINDS

FORMAT = 1  # of the JSON records
_VERIFIED_BYTES = 20e6


def private_folder(kind: str) -> Path:
    """Return the folder for one kind of entry. Only its owner may read it, because inputs show faces."""
    folder = store_folder() / kind
    with writing_to(folder):
        store_folder().mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            with suppress(PermissionError):  # it is another user's, who has shared it
                folder.chmod(0o700)
    return folder


def _save(kind: str, name: str, content: bytes) -> None:
    with replacing(private_folder(kind) / name) as draft:
        draft.touch(0o600)
        draft.write_bytes(content)


def _load[Value](name: str, parse: Callable[[bytes], Value | None]) -> Value | None:
    """Return None for an entry that is absent or damaged: either way it is computed again."""
    try:
        return parse((store_folder() / name).read_bytes())
    except OSError, ValueError, EOFError:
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
    _save(kind, f"{key}.json", content.encode())


def load_inputs(key: str) -> np.ndarray | None:
    def parse(content: bytes) -> np.ndarray | None:
        whole = zlib.crc32(memoryview(content)[:-4]).to_bytes(4) == content[-4:]
        return np.lib.format.read_array(io.BytesIO(content)) if whole else None

    return _load(f"inputs/{key}.npy", parse)


def has_inputs(key: str) -> bool:
    return (store_folder() / "inputs" / f"{key}.npy").exists()


def save_inputs(key: str, inputs: np.ndarray) -> None:
    np.save(content := io.BytesIO(), inputs, allow_pickle=False)
    content.write(zlib.crc32(content.getbuffer()).to_bytes(4))  # numpy ignores what follows the array
    _save("inputs", f"{key}.npy", content.getvalue())


def weights_as_bytes(weights: dict[str, np.ndarray], **notes: str) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
    return safetensors.numpy.save(arrays, notes | {"checksum": _weights_checksum(arrays)})


def read_weights(file: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the arrays and notes of a safetensors file. Raises ValueError if it is none, or is damaged."""
    try:
        with safetensors.safe_open(file, "numpy") as stream:
            weights = {name: stream.get_tensor(name) for name in list(stream.keys())}
            notes = stream.metadata() or {}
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
    """Read the header alone, which also states the file's length. Weights run to gigabytes."""
    try:
        with safetensors.safe_open(_weights_file(key), "numpy") as stream:
            return stream.metadata() or {}
    except OSError, safetensors.SafetensorError:
        return None


def has_weights(key: str, verify: bool = False) -> bool:
    """`verify` reads small files whole. Damage inside a large one shows when it is loaded."""
    if weight_notes(key) is None:
        return False
    return not verify or _weights_file(key).stat().st_size > _VERIFIED_BYTES or load_weights(key) is not None


def remove_weights(key: str) -> None:
    _weights_file(key).unlink(missing_ok=True)


def save_weights(key: str, weights: dict[str, np.ndarray], method: str) -> None:
    _save("weights", _weights_file(key).name, weights_as_bytes(weights, method=method))


def try_lock(key: str, seconds: float = 0) -> Callable[[], None] | None:
    """Take the right to compute an entry, and return the function that gives it back.

    Returns None if somebody holds it for longer than `seconds`. A process loses it when it dies.
    """
    lock = filelock.FileLock(private_folder("locks") / f"{key}.lock", thread_local=False)
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        return None
    except NotImplementedError, OSError:
        # Some clusters' file systems have no locks. At worst, two runs then compute the same entry.
        return lambda: None
    return lock.release


def stored_folder(kind: str, key: str, write: Callable[[Path], None]) -> Path:
    """Return a folder in the store, which `write` fills the first time and all at once."""
    folder = private_folder(kind) / key
    if not folder.is_dir():
        draft = draft_of(folder)
        try:
            with writing_to(folder):
                write(draft)
                draft.rename(folder)
        except CannotWrite:
            if not folder.is_dir():  # else another process got there first
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


@contextmanager
def empty_store() -> Iterator[None]:
    """Use a new, empty store within a `with` block, as for a timing. It is removed afterwards."""
    usual = str(store_folder())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MER_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["MER_CACHE"] = usual


_KEYED = re.compile(r"[0-9a-f]{32}(\.json|\.npy|(\.checkpoint)?\.safetensors)?")
_DRAFT = re.compile(r"\.mer-[0-9a-f]{32}\.part")


@dataclass(frozen=True)
class StoredFile:
    """MER_CACHE may hold other files too, so ours are told by their content."""

    path: Path
    kind: str
    method: str  # empty for what several share
    size: int
    days_old: float

    def remove(self) -> None:
        if self.path.is_dir():  # it is renamed first, so that half a demo never passes for a whole one
            shutil.rmtree(self.path.rename(draft_of(self.path)))
        else:
            self.path.unlink(missing_ok=True)


def _method_of(kind: str, path: Path) -> str | None:
    """Return the method that an entry belongs to, "" if it is shared, and None if it is not ours."""
    if _DRAFT.fullmatch(path.name):
        return ""
    if not _KEYED.fullmatch(path.name):
        return None
    match kind, path.suffix:
        case "folds" | "surveys", ".json":
            record = load_record(kind, path.stem) or {}
            return record.get("method", "") if record.keys() & {"probabilities", "prints"} else None
        case "weights", ".safetensors":
            return (weight_notes(path.stem) or {}).get("method")
        case "inputs", ".npy":
            return "" if load_inputs(path.stem) is not None else None
        case "demo", "":
            return "" if any(path.glob("SYNTHETIC.txt")) or any(path.glob("*/SYNTHETIC.txt")) else None
    return None


def _stored_files() -> Iterator[StoredFile]:
    for kind in KINDS:
        for path in sorted((store_folder() / kind).glob("*")):
            if (method := _method_of(kind, path)) is None:
                continue
            try:
                size = sum(file.stat().st_size for file in (path.rglob("*.*") if path.is_dir() else [path]))
                days_old = max(0, time.time() - path.stat().st_mtime) / 86400
            except FileNotFoundError:  # a run has just finished with it
                continue
            yield StoredFile(path, kind, method, size, days_old)


def find_stored(kinds: Sequence[str], method: str | None, older_than: float) -> list[StoredFile]:
    entries = list(_stored_files())
    if method and method not in (stored := {entry.method for entry in entries} - {""}):
        raise UserError(f"the store holds nothing of the {unknown('method', method, stored)}")
    return [
        entry
        for entry in entries
        if entry.kind in kinds and entry.days_old >= older_than and method in (None, entry.method)
    ]


def describe_stored(entries: Sequence[StoredFile]) -> str:
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.kind, entry.method)):
        groups[f"{entry.kind} {entry.method}"].append(entry)
    return "\n".join(
        f"  {name:<24}{len(group):>8,} entries{sum(each.size for each in group) / 1e6:>12,.1f} MB"
        for name, group in {**groups, "in all": entries}.items()
    )
