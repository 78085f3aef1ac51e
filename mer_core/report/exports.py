"""Files for other programs: a dataset's crops, inputs and folds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from mer_core.data.catalogue import SYNTHETIC
from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.data.demo.manifest import write_manifest
from mer_core.data.footage import open_footage
from mer_core.data.images import write_image
from mer_core.errors import UserError
from mer_core.files import replacing, write_atomically, writing_to
from mer_core.methods.base import Method
from mer_core.report.formats import csv_bytes, csv_text
from mer_core.run.execution import Execution
from mer_core.run.inputs import map_clips, prepare


def write_csv(table: pd.DataFrame, file: Path) -> None:
    write_atomically(file, csv_bytes(csv_text(table)))


def write_inputs(
    dataset: Dataset, method: Method, folder: Path, folds: Sequence[set[str]], execution: Execution
) -> None:
    """Write inputs.npz and folds.csv in the same clip order, and for footage crops/ with clips.csv.

    `folds` holds the people whom each fold holds out.
    """
    rows = [
        (c.dataset + SYNTHETIC if c.generated else c.dataset, c.subject, c.name, c.label) for c in dataset
    ]
    names = pd.DataFrame(rows, columns=["dataset", "subject", "clip", "label"])
    arrays = [clip.precomputed for clip in dataset if clip.precomputed is not None]
    if len({array.shape for array in arrays}) > 1:
        raise UserError("the precomputed inputs differ in shape: export one file at a time")
    if len(arrays) < len(dataset):
        arrays = [sample.inputs for sample in prepare(method.inputs, dataset.clips, execution)]
        write_csv(names.join(_write_all_crops(dataset, folder, execution)), folder / "clips.csv")
    fold_of = {person: fold for fold, people in enumerate(folds) for person in people}
    write_csv(names.assign(fold=[fold_of[clip.person] for clip in dataset]), folder / "folds.csv")
    texts = {name: column.to_numpy(str) for name, column in names.items()}
    inputs = np.stack(arrays)
    first, *others = inputs.dtype.names or [""]  # of several fields, the first is x
    fields: dict[str, Any] = {
        "x": inputs[first] if first else inputs,
        **{name: inputs[name] for name in others},
    }
    with replacing(folder / "inputs.npz") as draft, draft.open("wb") as stream:
        np.savez(stream, **fields, **texts)


def _write_all_crops(dataset: Dataset, folder: Path, execution: Execution) -> pd.DataFrame:
    places = {
        clip: f"crops/{number:04}_" + re.sub(r"[^\w-]", "_", clip.id)[:60]
        for number, clip in enumerate(dataset, 1)
    }
    cells = map_clips(
        lambda clip: _write_crops(clip, folder, places[clip]), dataset.clips, "Writing crops", execution
    )
    if generated := [open_footage(folder / places[clip]).digest() for clip in dataset if clip.generated]:
        write_manifest(folder, generated)
    return pd.DataFrame(cells)


def _write_crops(clip: Clip, folder: Path, place: str) -> dict[str, Any]:
    """Returns the clip's cells in a table that `mer` itself reads. Frames are numbered from 1."""
    with writing_to(folder / place):
        (folder / place).mkdir(parents=True)
    for frame, crop in enumerate(clip.crops(colour=True), 1):
        write_image(folder / place / f"{frame:04}.png", cv2.cvtColor(crop, cv2.COLOR_RGB2BGR))
    return {
        "path": place,
        "cropped": "yes",
        "fps": clip.fps,
        "apex": clip.apex_position() + 1,
        "apex_is": "estimated" if clip.apex is None else "annotated",
        "action_units": "" if clip.units is None else "+".join(map(str, clip.units or [0])),
    }
