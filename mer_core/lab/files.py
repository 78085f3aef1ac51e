"""Writing files whole, and never over a file that somebody else wrote or edited.

The store keeps a receipt for each file that we write for the user: an empty file, named by the SHA-256 of the
content. So a file stays ours when it is moved, and any edit makes it the user's.
"""

import hashlib
import io
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs
import yaml

from mer_core.errors import UserError

_MARK_WITHIN = 1 << 20  # bytes from either end of a file
_REPLACE_SECONDS = (0.05, 0.2, 0.5, 1, 2)  # waits between tries


class CannotWrite(UserError):
    """The disk's fault, and no clip's."""


def store_folder() -> Path:
    return Path(os.environ.get("MER_CACHE") or platformdirs.user_cache_dir("mer")).expanduser().absolute()


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn the system's refusal into a message that names the file and the cause."""
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"cannot write to {path}: {error.strerror or 'the disk may be full'}") from None


def _draft_prefix(path: Path) -> str:
    return f".mer-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"


def draft_of(path: Path) -> Path:
    return path.with_name(f"{_draft_prefix(path)}{uuid.uuid4().hex[:16]}.part")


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


def _receipt(file: Path) -> Path:
    with file.open("rb") as stream:
        return store_folder() / "written" / hashlib.file_digest(stream, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes | IO[bytes]) -> None:
    """Write a file for the user, and remove any draft of it that a killed run has left."""
    with replacing(path) as draft:
        for leftover in path.parent.glob(f"{_draft_prefix(path)}*.part"):
            leftover.unlink(missing_ok=True)
        with draft.open("wb") as stream:
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, stream)
        receipt = _receipt(draft)
        with suppress(OSError):  # without its receipt the file is whole, and merely never replaced
            store_folder().mkdir(0o700, parents=True, exist_ok=True)
            receipt.parent.mkdir(0o700, exist_ok=True)
            receipt.touch()


def is_unedited(file: Path) -> bool:
    """Return whether a file is just as we wrote it."""
    return file.is_file() and _receipt(file).exists()


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty: give a new folder")


def _has_mark(file: Path, mark: bytes) -> bool:
    with file.open("rb") as stream:
        start = stream.read(_MARK_WITHIN)
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _MARK_WITHIN))
        return mark in start or mark in stream.read()


def require_ours(path: Path, mark: bytes = b"") -> Path:
    """Refuse a place that cannot be written to, or that holds anything but an unedited file of ours.

    Every file of one kind holds the `mark`, so that a table never takes the place of a model.
    Call this before the work, and again before writing, since the user may have edited the file meanwhile.
    """
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CannotWrite(f"cannot write to {path}: {folder} is not a folder that you may write to")
    if path.exists(follow_symlinks=False) and not (is_unedited(path) and _has_mark(path, mark)):
        raise UserError(
            f"{path} exists, and this command did not write it as it is now: give another name, or remove it"
        )
    return path


def _dataset_folder(path: Path) -> Path:
    """A description may lie apart from its dataset, which it then names as its root."""
    path = path.expanduser()
    file = path / "dataset.yaml" if path.is_dir() else path
    is_description = file.suffix.lower() in (".yaml", ".yml") and file.is_file()
    if is_description and (root := read_yaml(file).get("root")):
        return file.parent / Path(str(root)).expanduser()
    return path


def outside_data(out: Path, folders: Iterable[Path]) -> Path:
    for folder in map(_dataset_folder, folders):
        if out.resolve().is_relative_to(folder.resolve()):
            raise UserError(
                f"{out} lies inside {folder}, and datasets are never written to: choose another place"
            )
    return out


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for Settings to convert. YAML's own guess turns subject 011 into 9."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        if twice := [name for name in names if names.count(name) > 1]:
            raise yaml.MarkedYAMLError(problem=f"'{twice[0]}' is given twice", problem_mark=node.start_mark)
        for key, value in node.value:
            if ":" in key.value and not value.value:  # {a:1} is a name without a value
                problem = f"'{key.value}' needs a space after its colon"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        mapping = super().construct_mapping(node, deep)
        return {name: value for name, value in mapping.items() if value != ""}

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("null", "Null", "NULL", "~") else node.value


def without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """null stands for a setting's default."""
    return {
        name: without_nulls(value) if isinstance(value, Mapping) else value
        for name, value in values.items()
        if value is not None
    }


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path, keep_nulls: bool = False) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    values = parse_yaml(text, str(path)) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form 'name: value'")
    return values if keep_nulls else without_nulls(values)
