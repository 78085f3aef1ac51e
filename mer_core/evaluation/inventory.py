"""What the store holds. Only files with our own names count: MER_CACHE may hold others."""

import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mer_core.evaluation import store

KINDS = ("folds", "weights", "inputs", "surveys", "demo")
_OURS = re.compile(r"[0-9a-f]{32}(\.json|\.npy|(\.checkpoint)?\.safetensors)?|\.[0-9a-f]{32}\.part")


@dataclass(frozen=True)
class Entry:
    path: Path
    kind: str
    method: str  # empty for what several share
    size: int
    days_old: float

    def remove(self) -> None:
        if self.path.is_dir():  # renamed first, so that half a demo never passes for a whole one
            shutil.rmtree(self.path.rename(self.path.with_name(f".{self.path.name.strip('.')[:32]}.part")))
        else:
            self.path.unlink(missing_ok=True)


def entries() -> Iterator[Entry]:
    for kind in KINDS:
        for path in sorted((store.store_folder() / kind).glob("*")):
            if not _OURS.fullmatch(path.name):
                continue
            try:
                size = sum(file.stat().st_size for file in (path.rglob("*.*") if path.is_dir() else [path]))
                days_old = max(0, time.time() - path.stat().st_mtime) / 86400
            except FileNotFoundError:  # a run has just finished with it
                continue
            notes = {"folds": lambda key: store.load_record("folds", key), "weights": store.weight_notes}
            method = (notes[kind](path.stem) or {}).get("method", "") if kind in notes else ""
            yield Entry(path, kind, method, size, days_old)
