"""Choosing among settings or epochs by inner folds, so that the held-out subject has no say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field, InstanceOf, SerializeAsAny

from mer_core.errors import UserError
from mer_core.lab.run.fits import Fit
from mer_core.loso import subject_groups
from mer_core.methods.base import Method
from mer_core.metrics import score_counts
from mer_core.settings import Settings


class Best(Settings):
    """Stands in for a method. In each fold it is the candidate with the best UF1 on the training subjects.

    The results say in the column `chosen` what each fold chose.

    Parameters
    ----------
    epochs : bool
        Whether to choose the epoch too. Else the last one counts.
    inner_folds : int
        The number of groups into which a fold's training subjects are split.
    """

    candidates: tuple[SerializeAsAny[InstanceOf[Method]], ...] = Field(min_length=1)
    epochs: bool = False
    inner_folds: int = Field(default=5, ge=2)

    @property
    def title(self) -> str:
        return "best of " + ", ".join(dict.fromkeys(candidate.title for candidate in self.candidates))

    @property
    def oracle(self) -> bool:
        return any(candidate.oracle for candidate in self.candidates)

    @property
    def ours(self) -> bool:
        return all(candidate.ours for candidate in self.candidates)

    @property
    def as_published(self) -> bool:
        return all(candidate.as_published for candidate in self.candidates)

    @property
    def our_choices(self) -> str:
        return "; ".join(dict.fromkeys(filter(None, (each.our_choices for each in self.candidates))))

    def differences(self) -> list[str]:
        """Return for each candidate the settings that tell it from the others."""
        settings = [{"method": each.title, **each.settings()} for each in self.candidates]
        settings = [own | own.pop("arguments", {}) for own in settings]  # those of a user's own model
        varied = [name for name in settings[0] if any(own.get(name) != settings[0][name] for own in settings)]
        return [", ".join(f"{name}={own[name]}" for name in varied if name in own) for own in settings]


def candidates_of(method: Method | Best) -> Sequence[Method]:
    return method.candidates if isinstance(method, Best) else [method]


def inner_folds(outer: Fit, best: Method | Best) -> list[Fit]:
    """Return folds of a fold's training subjects, if there is a choice. None holds its own subject."""
    if not isinstance(best, Best):
        return []
    groups = subject_groups(np.array(outer.subjects), best.inner_folds)
    if len(groups) < 2:
        raise UserError("choosing by inner folds needs at least three subjects")
    start = replace(outer, keep_weights=False, every_epoch=best.epochs)
    return [start.holding_out({outer.training[at].clip.person for at in group}) for group in groups]


def winners(
    best: Method | Best, candidates: Sequence[Sequence[Fit]], inner: Mapping[Fit, Sequence[Fit]]
) -> list[Fit]:
    """Return for each outer fold the candidate whose inner folds scored best. Ties go to the first."""
    if not isinstance(best, Best):
        return list(candidates[0])
    chosen, differences = [], best.differences()
    for rivals in zip(*candidates, strict=True):
        # (epochs, true, predicted) counts, pooled over the inner folds, give a UF1 for each epoch.
        uf1s = [
            score_counts(np.sum([_counts(fold, outer.classes) for fold in inner[outer]], axis=0))[:, -1]
            for outer in rivals
        ]
        winner = int(np.argmax([by_epoch.max() for by_epoch in uf1s]))
        fold = replace(rivals[winner], chosen=differences[winner])
        if best.epochs:
            epoch = int(uf1s[winner].argmax())
            choice = ", ".join(filter(None, [fold.chosen, f"epoch={epoch + 1}"]))
            fold = replace(fold, every_epoch=True, epoch=epoch, chosen=choice)
        chosen.append(fold)
    return chosen


def _counts(fold: Fit, classes: list[str]) -> np.ndarray:
    record, one_hot = fold.record(), np.eye(len(classes))
    likeliest = np.argmax(record["by_epoch"] if fold.every_epoch else [record["probabilities"]], axis=2)
    predicted = np.array([classes.index(name) for name in fold.classes])[likeliest]
    true = [classes.index(sample.clip.label) for sample in fold.held_out]
    return one_hot[true].T @ one_hot[predicted]
