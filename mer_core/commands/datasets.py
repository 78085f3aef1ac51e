"""check, inputs and demo."""

import json
from pathlib import Path
from typing import Any

from mer_core.api import examine
from mer_core.commands.options import method_and_params, outside_data, read_params
from mer_core.errors import UserError, require_empty


def check(as_json: bool, contact_sheet: Path | None, **options: Any) -> int:
    from mer_core.reporting.check import check_record, check_text, write_contact_sheet

    params = read_params("paper", **options)
    if contact_sheet and outside_data(contact_sheet, params.data).suffix != ".html":
        raise UserError("the contact sheet is a web page: give a name that ends in .html")
    dataset = examine(params.data, params.reading, params)
    print(json.dumps(check_record(dataset), indent=2) if as_json else check_text(dataset))
    if contact_sheet:
        write_contact_sheet(dataset, contact_sheet, params)
    if stops := sum(finding.fatal for finding in dataset.findings):
        raise UserError(f"{stops} of the findings must be dealt with before any training")
    return 0


def inputs(out: Path, **options: Any) -> int:
    from mer_core.reporting.exports import write_inputs

    method, params = method_and_params(**options)
    require_empty(outside_data(out, params.data))
    dataset = examine(params.data, params.reading, params, hold_frames=True).require_sound()
    write_inputs(dataset, method, out, params)
    print(f"{dataset}\nWrote {out}")
    return 0


def demo(folder: Path, subjects: int, seed: int) -> int:
    from mer_core.data.demo.recording import write_recording
    from mer_core.data.demo.writer import Demo, write_demo

    write_demo(folder, Demo(subjects=subjects, seed=seed))
    write_recording(folder / "recording", seed)
    print(f"Wrote synthetic data to {folder}: casme2, smic, samm and a recording")
    return 0
