"""What `mer check` shows: counts beside the published ones, the findings, and the crops."""

from base64 import b64encode
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.inputs import map_clips
from mer_core.evaluation.store import write_atomically
from mer_core.reporting.templating import render

_THUMBNAIL = (92, 112)


def check_record(dataset: Dataset) -> dict[str, Any]:
    return {
        "clips": len(dataset),
        "subjects": len(dataset.subjects),
        "classes": dataset.classes,
        "synthetic": dataset.synthetic,
        "incomplete": dataset.incomplete,
        "sources": [
            {**asdict(source), "published": source.published and asdict(source.published)}
            for source in dataset.sources
        ],
        "findings": [asdict(finding) for finding in dataset.findings],
    }


def check_text(dataset: Dataset) -> str:
    lines = [repr(dataset)]
    for source in dataset.sources:
        lines.append(f"  {source.title}: {source}")
        if published := source.published:
            found = Dataset(tuple(clip for clip in dataset if clip.dataset == source.name), (source,))
            same = (len(found), len(found.subjects)) == (published.clips, published.subjects)
            same = same and published.classes in ({}, found.classes)
            lines.append(f"    published: {published}; {'the same here' if same else f'here {found.counts}'}")
    lines.append(f"Findings: {len(dataset.findings) or 'none'}")
    for finding in sorted(dataset.findings, key=lambda finding: finding.fatal):
        lines.append(f"  {'STOP' if finding.fatal else 'note'}  {finding}")
    return "\n".join(lines)


def write_contact_sheet(dataset: Dataset, file: Path, execution: Execution) -> None:
    """Every clip's crop, outside the face policy: for the user to look over, never part of a report."""

    def strip(clip: Clip) -> tuple[str, str]:
        crops = [cv2.resize(crop, _THUMBNAIL, interpolation=cv2.INTER_AREA) for crop in clip.crops()]
        jpeg = cv2.imencode(".jpg", np.hstack([crops[0], crops[len(crops) // 2], crops[-1]]))[1]
        return clip.id, b64encode(jpeg.tobytes()).decode()

    strips = map_clips(strip, dataset.clips, "Drawing crops", execution)
    page = render("contact_sheet.html", title=dataset.title, strips=strips, synthetic=dataset.synthetic)
    write_atomically(file, page.encode())
