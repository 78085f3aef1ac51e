"""A dataset for other eyes and programs: its findings, a contact sheet, and its crops, inputs and folds."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab.data.catalogue import SYNTHETIC
from mer_core.lab.data.dataset import Dataset
from mer_core.lab.data.footage import open_footage, write_image
from mer_core.lab.data.inspection import write_manifest
from mer_core.lab.files import replacing, require_ours, write_atomically, writing_to
from mer_core.lab.report.attachments import render
from mer_core.lab.report.tables import csv_bytes, csv_text
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.inputs import map_clips, prepare
from mer_core.methods.base import Method

_THUMBNAIL = (92, 112)


def check_record(dataset: Dataset) -> dict[str, Any]:
    return {
        "clips": len(dataset),
        "subjects": len(dataset.subjects),
        "classes": dataset.classes,
        "synthetic": dataset.synthetic,
        "incomplete": dataset.incomplete,
        "sources": [
            {
                **{
                    name: getattr(source, name)
                    for name in ("name", "variant", "protocol", "sheet", "excluded")
                },
                "standard": source.description is not None,
                "published": source.published and source.published.model_dump(),
            }
            for source in dataset.sources
        ],
        "findings": [asdict(finding) for finding in dataset.all_findings],
    }


def check_text(dataset: Dataset) -> str:
    lines = [repr(dataset)]
    for source in dataset.sources:
        lines.append(f"  {source.title}: {source}")
        if published := source.published:
            found = dataset.part(source)
            same = published.matches(found.counts)
            lines.append(f"    published: {published}; {'the same here' if same else f'here {found.counts}'}")
    lines.append(f"Findings: {len(dataset.all_findings) or 'none'}")
    for finding in sorted(dataset.all_findings, key=lambda finding: finding.fatal):
        lines.append(f"  {'STOP' if finding.fatal else 'note'}  {finding}")
    return "\n".join(lines)


def write_contact_sheet(dataset: Dataset, file: Path, execution: Execution) -> None:
    """Show every clip's crop. The face policy does not apply: this page is for the user, and in no report."""

    def strip(clip: Clip) -> tuple[str, str]:
        frames = clip.frames(_THUMBNAIL[1], at=[0, clip.length // 2, -1])
        jpeg = cv2.imencode(".jpg", np.hstack([cv2.resize(frame, _THUMBNAIL) for frame in frames]))[1]
        return clip.id, b64encode(jpeg.tobytes()).decode()

    strips = map_clips(strip, dataset.clips, "Drawing crops", execution)
    page = render("contact_sheet.html", title=dataset.title, strips=strips, synthetic=dataset.synthetic)
    write_atomically(require_ours(file, b"For your eyes only."), page.encode())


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
