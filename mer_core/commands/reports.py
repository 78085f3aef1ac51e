"""report."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mer_core.commands.options import outside_data, read_params
from mer_core.params import default_choice
from mer_core.reporting.batch import estimate_reports, write_reports
from mer_core.reporting.notebooks import find_notebooks
from mer_core.study import Study


def report(notebooks: Sequence[str], out: Path | None, as_zip: bool, **options: Any) -> int:
    params = read_params(default_choice(options["data"]), **options)
    chosen = find_notebooks(notebooks)
    folder = outside_data(out or Path("reports", params.name), params.data)
    params.find_device()
    study = Study(params, hold_frames=False)
    for protocol in {notebook.protocol for notebook in chosen} - {None}:
        Study(params, protocol=protocol, hold_frames=False)  # its further clips may have faults of their own
    print(study, flush=True)
    if params.dry_run:
        estimate_reports(params, chosen)
        print("Folds that notebooks share are counted under each, and trained once.")
        return 0
    contents, failures = write_reports(study, chosen, folder)
    print(f"Wrote {folder / 'index.html'}" + (f" and {contents.write_zip()}" if as_zip else ""))
    for name, reason in failures.items():
        print(f"Error: {name} failed: {reason}", file=sys.stderr)
    return max((2 if reason.startswith("UserError") else 1 for reason in failures.values()), default=0)
