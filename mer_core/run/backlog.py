"""Which fit is next. Each is locked while it trains, so runs at the same time share the work."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from mer_core.methods.base import Method
from mer_core.run import store
from mer_core.run.fits import Fit


def unfinished(fits: Iterable[Fit]) -> list[Fit]:
    """Return the distinct fits that the store cannot answer."""
    lacking: dict[str, Fit] = {}
    for fit in fits:
        if fit.is_finished():
            continue
        if twin := lacking.get(fit.key):
            keep, every_epoch = fit.keep_weights or twin.keep_weights, fit.every_epoch or twin.every_epoch
            fit = replace(fit, keep_weights=keep, every_epoch=every_epoch)
        lacking[fit.key] = fit
    return list(lacking.values())


def with_parents(fits: Sequence[Fit]) -> list[Fit]:
    """Return unfinished fits after the unfinished pre-trainings that they start from."""
    parents = {fit.parent.key: fit.parent for fit in fits if fit.parent}
    return list({fit.key: fit for fit in [*unfinished(parents.values()), *fits]}.values())


def stack_of(fit: Fit) -> tuple[str, int] | None:
    """Return something that is equal for fits that can share a stack."""
    stackable = isinstance(fit.stage, Method) and fit.stage.stackable
    return (fit.recipe, len(fit.classes)) if stackable else None


class Backlog:
    def __init__(self, fits: Sequence[Fit], keep_parents: bool) -> None:
        self._children: dict[str, list[Fit]] = defaultdict(list)  # those that are left, by their parent
        for fit in fits:
            self._children[fit.parent.key if fit.parent else ""].append(fit)
        # A parent's children come together, so that few parents lie on disk at once.
        self.left = dict.fromkeys(fit for children in self._children.values() for fit in children)
        self._keep_parents = keep_parents
        self._unlock: dict[Fit, Callable[[], None]] = {}

    def claim(self, stack: int) -> list[Fit]:
        """Return the next fit that nobody is training, with up to `stack` like it. There may be none now."""
        claimed: list[Fit] = []
        for fit in list(self.left):
            if fit in self._unlock or (claimed and stack_of(fit) != stack_of(claimed[0])):
                continue
            needed = fit.parent if fit.parent and not fit.parent.is_finished() else fit
            if any(each.key == needed.key for each in self._unlock) or not (
                unlock := store.try_lock(needed.key)
            ):
                continue
            if fit.is_finished():  # by another run
                unlock()
                self.strike_off(fit)
            elif needed is not fit and needed.is_finished():
                unlock()
            else:
                self._unlock[needed] = unlock
                claimed.append(needed)
                if not stack_of(needed) or len(claimed) == stack:
                    break
        return claimed

    def release(self, claimed: Iterable[Fit] | None = None) -> None:
        for fit in list(self._unlock if claimed is None else claimed):
            self._unlock.pop(fit)()

    def strike_off(self, fit: Fit) -> None:
        self.left.pop(fit, None)
        if fit.parent:
            siblings = self._children[fit.parent.key]
            siblings.remove(fit)
            if not siblings and not self._keep_parents:
                store.remove_weights(fit.parent.key)
