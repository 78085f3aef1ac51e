"""init and cache."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mer_core.bundled import start_project
from mer_core.errors import UserError
from mer_core.evaluation import inventory
from mer_core.evaluation.store import store_folder


def init(folder: Path) -> int:
    start_project(folder)
    print(f"Wrote notebooks and params to {folder}. Inside it, `mer` uses these in place of its own.")
    return 0


def cache(prune: Sequence[str], method: str | None, older_than: float) -> int:
    entries = [entry for entry in inventory.entries() if entry.days_old >= older_than]
    if method:
        if method not in (stored := {entry.method for entry in entries}):
            raise UserError(
                f"the store holds nothing of {method}, only of: {', '.join(sorted(stored - {''}))}"
            )
        entries = [entry for entry in entries if entry.method == method]
    if prune:
        entries = [entry for entry in entries if entry.kind in prune or "all" in prune]
        for entry in entries:
            entry.remove()
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.kind, entry.method].append(entry)
    print(f"{'Removed from' if prune else 'Stored in'} {store_folder()}")
    for name, group in [
        *((" ".join(key), group) for key, group in sorted(groups.items())),
        ("in all", entries),
    ]:
        print(f"  {name:<24}{len(group):>8,} entries{sum(each.size for each in group) / 1e6:>12,.1f} MB")
    return 0
