"""Opening datasets: reading them, decoding every clip, and checking them against each other."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset, combine
from mer_core.data.reading import Reading, read_datasets
from mer_core.methods.inputs import MovementStart
from mer_core.run.execution import Execution
from mer_core.run.inputs import prepare
from mer_core.run.survey import survey


def examine(
    paths: Iterable[str | Path], reading: Reading, execution: Execution, **options: Any
) -> list[Dataset]:
    """Return the datasets under the paths with all of their findings, fatal ones included."""

    def find_starts(clips: Sequence[Clip]) -> list[int]:
        samples = prepare(MovementStart(), clips, execution.but(dry_run=False), "Cutting brief clips")
        return [sample.inputs.item() for sample in samples]

    surveyed = (survey(dataset, execution) for dataset in read_datasets(paths, reading, **options))
    return [replace(dataset, find_starts=find_starts) for dataset in surveyed]


def open_dataset(
    path: str | Path | Iterable[str | Path], protocol: str | Path | None = None, **options: Any
) -> Dataset:
    """Open a dataset's folder, a table of clips or an .npz. Several paths make a composite.

    Parameters
    ----------
    path : path, or list of paths
    protocol : str or path
        "megc", "five-class", "all", PEDFE's "design" or "confirm", or a file. Each dataset has a default.
    **options
        sheets, cropped, fps, boxes, exclude and subjects, as in docs/datasets.md.

    Returns
    -------
    Dataset

    Raises
    ------
    UserError
        It names every clip that cannot be used, and anything that would leak across folds.
    """
    paths = [path] if isinstance(path, str | Path) else path
    reading = Reading(protocol=str(protocol) if protocol else None, **options)
    return combine(examine(paths, reading, Execution())).require_sound()
