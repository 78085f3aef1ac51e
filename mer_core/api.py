"""The library's entry points for datasets."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mer_core.data.dataset import Dataset, combine
from mer_core.data.reading import Reading, read_datasets
from mer_core.errors import UserError
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.survey import survey

if TYPE_CHECKING:  # `mer check` starts a second sooner without them
    import pandas as pd

    from mer_core.evaluation.selection import Best
    from mer_core.inference.model import Model
    from mer_core.methods.base import Method


def examine(
    paths: Iterable[str | Path], reading: Reading, execution: Execution, hold_frames: bool = False
) -> Dataset:
    """Everything under the paths as one dataset, with all of its findings, fatal ones included."""
    return survey(combine(read_datasets(paths, reading)), execution, hold_frames)


def open_dataset(
    path: str | Path | Iterable[str | Path], protocol: str | Path | None = None, **options: Any
) -> Dataset:
    """Open a dataset folder, a table of clips or an .npz; several paths make a composite.

    `options` are the other fields of `Reading`. Raises UserError naming every clip that cannot be used.
    """
    paths = [path] if isinstance(path, str | Path) else path
    reading = Reading(protocol=str(protocol) if protocol else None, **options)
    return examine(paths, reading, Execution(), hold_frames=True).require_sound()


def evaluate(
    method: "Method | Best | str",
    dataset: Dataset,
    seeds: int | Iterable[int] = 1,
    hold_out: str = "subject",
    **execution: Any,
) -> "pd.DataFrame":
    """Predictions for each held-out subject, or dataset: a row per clip and seed.

    `execution` takes workers, device, scheduler and stack.
    """
    from mer_core.evaluation.folds import leave_one_out
    from mer_core.evaluation.results import predictions
    from mer_core.evaluation.runner import Run
    from mer_core.evaluation.selection import choose
    from mer_core.methods import method_named

    how = Execution(**execution)
    if not (chosen := list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(map(int, seeds)))):
        raise UserError("seeds must be a positive count or a list of seeds")
    folds = choose(
        method_named(method)() if isinstance(method, str) else method,
        lambda candidate: leave_one_out(candidate, dataset, chosen, how, hold_out=hold_out),
        lambda inner: Run(inner, how).start(),
    )
    Run(folds, how).start()
    return predictions(folds)


def train(method: "Method | str", dataset: Dataset, seed: int = 0, **execution: Any) -> "Model":
    """A model of the whole dataset, to save or to use on other video."""
    from mer_core.evaluation.folds import whole_fold
    from mer_core.evaluation.runner import Run
    from mer_core.inference.model import Model
    from mer_core.methods import method_named

    how = Execution(**execution)
    fold = whole_fold(method_named(method)() if isinstance(method, str) else method, dataset, seed, how)
    Run([fold], how).start()
    return Model.of(fold.fit, dataset)
