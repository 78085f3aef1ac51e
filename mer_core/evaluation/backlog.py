"""Which fit is next. Each is locked while it trains, so runs at the same time share the work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil

from filelock import BaseFileLock

from mer_core.evaluation import store
from mer_core.evaluation.folds import Fit, Fold
from mer_core.methods.base import Pretraining

Work = Fold | Fit[Pretraining]


def is_finished(work: Work) -> bool:
    if not isinstance(work, Fold):
        return store.has_weights(work.key)
    record = store.load_record("folds", work.key) or {}
    return (
        "probabilities" in record
        and (not work.keep_weights or store.has_weights(work.fit.key, verify=True))
        and (not work.every_epoch or bool(record.get("by_epoch")))
    )


def unfinished(folds: Iterable[Fold]) -> list[Fold]:
    """The distinct folds that the store cannot answer."""
    lacking: dict[str, Fold] = {}
    for fold in folds:
        if not is_finished(fold):
            twin = lacking.get(fold.key, fold)
            lacking[fold.key] = replace(
                fold,
                keep_weights=fold.keep_weights or twin.keep_weights,
                every_epoch=fold.every_epoch or twin.every_epoch,
            )
    return list(lacking.values())


def parent_of(work: Work) -> Fit[Pretraining] | None:
    return work.fit.parent if isinstance(work, Fold) else None


def kind_of(work: Work) -> tuple[str, int] | None:
    """Equal for folds that can share a stack."""
    return (
        (work.fit.recipe, len(work.fit.classes))
        if isinstance(work, Fold) and work.fit.stage.stackable
        else None
    )


class Backlog:
    def __init__(self, work: Sequence[Work], keep_parents: bool) -> None:
        self._families: dict[str, set[Work]] = defaultdict(set)  # by parent: its children that are left
        order: dict[str, int] = {}
        for each in work:
            order.setdefault(_family(each), len(order))
            self._families[_family(each)].add(each)
        # A parent's children come together, so that few parents lie on disk at once.
        self.left = dict.fromkeys(sorted(work, key=lambda each: order[_family(each)]))
        self._alike, self._keep_parents = Counter(map(kind_of, work)), keep_parents
        self._locks: dict[Work, BaseFileLock] = {}

    def claim(self, stack: int, workers: int) -> list[Work]:
        """The next fit that nobody is training, with up to `stack` like it. Empty if there is none now."""
        claimed: list[Work] = []
        for work in list(self.left):
            if work in self._locks or (claimed and kind_of(work) != kind_of(claimed[0])):
                continue
            parent = parent_of(work)
            needed = parent if parent and not is_finished(parent) else work
            if not (lock := store.try_lock(needed.key)):
                continue
            self._locks[needed] = lock
            if is_finished(work) or is_finished(needed):  # by another run
                self.release([needed])
                if is_finished(work):
                    self.strike_off(work)
                continue
            claimed.append(needed)
            kind = kind_of(needed)
            if not kind or len(claimed) >= min(stack, ceil(self._alike[kind] / workers)):
                break
        return claimed

    def release(self, claimed: Iterable[Work] | None = None) -> None:
        for work in list(self._locks if claimed is None else claimed):
            self._locks.pop(work).release()

    def strike_off(self, work: Work) -> None:
        self.left.pop(work, None)
        if parent := parent_of(work):
            self._families[parent.key].discard(work)
            if not self._families[parent.key] and not self._keep_parents:
                store.remove_weights(parent.key)


def _family(work: Work) -> str:
    return parent.key if (parent := parent_of(work)) else ""
