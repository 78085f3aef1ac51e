"""What the store holds. MER_CACHE may hold other files too, so ours are told by their content."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mer_core.errors import UserError, unknown
from mer_core.files import draft_of
from mer_core.run import KINDS, store

_KEYED = re.compile(r"[0-9a-f]{32}(\.json|\.npy|(\.checkpoint)?\.safetensors)?")
_DRAFT = re.compile(r"\.mer-[0-9a-f]{32}\.part")


@dataclass(frozen=True)
class Entry:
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
            record = store.load_record(kind, path.stem) or {}
            return record.get("method", "") if record.keys() & {"probabilities", "prints"} else None
        case "weights", ".safetensors":
            return (store.weight_notes(path.stem) or {}).get("method")
        case "inputs", ".npy":
            return "" if store.load_inputs(path.stem) is not None else None
        case "demo", "":
            return "" if any(path.glob("SYNTHETIC.txt")) or any(path.glob("*/SYNTHETIC.txt")) else None
    return None


def _entries() -> Iterator[Entry]:
    for kind in KINDS:
        for path in sorted((store.store_folder() / kind).glob("*")):
            if (method := _method_of(kind, path)) is None:
                continue
            try:
                size = sum(file.stat().st_size for file in (path.rglob("*.*") if path.is_dir() else [path]))
                days_old = max(0, time.time() - path.stat().st_mtime) / 86400
            except FileNotFoundError:  # a run has just finished with it
                continue
            yield Entry(path, kind, method, size, days_old)


def find(kinds: Sequence[str], method: str | None, older_than: float) -> list[Entry]:
    entries = list(_entries())
    if method and method not in (stored := {entry.method for entry in entries} - {""}):
        raise UserError(f"the store holds nothing of the {unknown('method', method, stored)}")
    return [
        entry
        for entry in entries
        if entry.kind in kinds and entry.days_old >= older_than and method in (None, entry.method)
    ]


def listing(entries: Sequence[Entry]) -> str:
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.kind, entry.method)):
        groups[f"{entry.kind} {entry.method}"].append(entry)
    return "\n".join(
        f"  {name:<24}{len(group):>8,} entries{sum(each.size for each in group) / 1e6:>12,.1f} MB"
        for name, group in {**groups, "in all": entries}.items()
    )
