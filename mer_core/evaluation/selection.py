"""Choosing among settings or epochs by inner folds, so that the held-out subject has no say."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from pydantic import Field, InstanceOf, SerializeAsAny

from mer_core.errors import UserError
from mer_core.evaluation.folds import Fold, without
from mer_core.evaluation.metrics import score_counts
from mer_core.evaluation.results import ORACLE, epoch_tallies
from mer_core.methods.base import Method
from mer_core.methods.grouping import subject_groups
from mer_core.settings import Settings


class Best(Settings):
    """Stands in for a method: per fold, the candidate with the best UF1 over the training subjects."""

    candidates: tuple[SerializeAsAny[InstanceOf[Method]], ...] = Field(min_length=1)
    epochs: bool = False  # choose the epoch too, in place of the last
    inner_folds: int = Field(default=5, ge=2)

    @property
    def name(self) -> str:
        return "best of " + ", ".join(dict.fromkeys(candidate.name for candidate in self.candidates))

    @property
    def oracle(self) -> bool:
        return any(candidate.oracle for candidate in self.candidates)

    @property
    def control(self) -> Method | None:
        return next((candidate.control for candidate in self.candidates if candidate.control), None)


def with_controls(variants: Mapping[str, Method | Best]) -> dict[str, Method | Best]:
    """Each oracle named as one, and joined by its control."""
    controls = {
        each.name: each
        for method in variants.values()
        if (each := method.control) and each not in variants.values()
    }
    return {
        name.removesuffix(ORACLE) + ORACLE if method.oracle else name: method
        for name, method in [*variants.items(), *controls.items()]
    }


def _inner_folds(outer: Fold, best: Best) -> list[Fold]:
    samples = outer.fit.training
    groups = subject_groups(np.array(outer.fit.subjects), best.inner_folds)
    if len(groups) < 2:
        raise UserError("choosing by inner folds needs at least three subjects")
    parts = [[samples[at] for at in group] for group in groups]
    return [
        Fold(without({sample.clip.person for sample in part}, outer.fit), part, every_epoch=best.epochs)
        for part in parts
    ]


def choose(
    best: Best | Method, plan: Callable[[Method], list[Fold]], train: Callable[[list[Fold]], None]
) -> list[Fold]:
    """The outer folds to run: a method's own, or for each the winning candidate's. Ties go to the first."""
    if isinstance(best, Method):
        return plan(best)
    plans = [plan(candidate) for candidate in best.candidates]
    inner = {outer: _inner_folds(outer, best) for folds in plans for outer in folds}
    train([fold for folds in inner.values() for fold in folds])
    chosen = []
    for rivals in zip(*plans, strict=True):
        options = []
        for outer in rivals:
            counts = sum(epoch_tallies(fold, outer.fit.classes) for fold in inner[outer])
            for epoch, uf1 in enumerate(score_counts(np.asarray(counts))[:, -1]):
                options.append((uf1, replace(outer, every_epoch=True, epoch=epoch) if best.epochs else outer))
        chosen.append(max(options, key=lambda option: option[0])[1])
    return chosen
