"""What `mer check` shows: counts beside the published ones, the findings, and the crops."""

from base64 import b64encode
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.files import require_ours, write_atomically
from mer_core.report.templating import render
from mer_core.run.execution import Execution
from mer_core.run.inputs import map_clips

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
