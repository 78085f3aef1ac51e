"""`mer report`: checking a study's data, and running its notebooks into a folder of pages."""

import sys
from collections.abc import Sequence
from pathlib import Path

from mer_core.files import outside_data
from mer_core.notebooks import Notebook
from mer_core.params import OTHERS, Params
from mer_core.report import batch
from mer_core.report.contents import Contents, free_folder
from mer_core.report.kernels import Kernels
from mer_core.run.execution import Execution
from mer_core.run.keys import key_of
from mer_core.study import Study


def make_report(
    notebooks: Sequence[Notebook], params: Params, out: Path | None, as_zip: bool
) -> dict[str, str]:
    """Return why each notebook that failed did."""
    usual = outside_data(out or Path("reports", params.name), params.data)
    params.find_device()
    with Kernels() as kernels:
        study = Study(params, neutral_ids=not params.show_names)
        for protocol in {notebook.protocol for notebook in notebooks} - {None}:
            Study(params, protocol=protocol)  # its further clips may have faults of their own
        print(study, flush=True)
        if params.dry_run:
            print(batch.estimate(notebooks, params, kernels, each=True))
            return {}

        # Pages of other params or data would pass for these, and may show faces that these params withhold.
        clips = [[clip.id, clip.label, clip.digest] for dataset in study.datasets for clip in dataset]
        key = key_of(params.model_dump(mode="json", exclude={*Execution.model_fields, "data"}), clips)
        synthetic = any(dataset.synthetic for dataset in study.datasets)
        folder = out or free_folder(usual, key)
        contents = Contents(
            folder, key, study._repr_html_(), synthetic, study.corpus.lacks, study.without_micro_expressions
        )
        if as_zip:
            contents.zip_file()
        shipped = [
            notebook for notebook in notebooks if notebook.shares_kernel
        ]  # others may have side effects
        if params.data and len(shipped) > 1 and not contents.has_pages_of(notebooks):
            print(batch.estimate(shipped, params, kernels, each=False), file=sys.stderr)
        print(f"Pages appear in {folder / 'index.html'} as they are finished.", file=sys.stderr)
        failures = batch.write_pages(notebooks, params, contents, _private_paths(study), kernels)
    print(f"Wrote {folder / 'index.html'}" + (f" and {contents.write_zip()}" if as_zip else ""))
    return failures


def _private_paths(study: Study) -> list[Path]:
    params, recording = study.params, study.params.recording
    given = [*params.data, *params.reading.sheets, recording.path, recording.model, recording.truth]
    given += [Path(path) for path in params.pretrain_on if path != OTHERS]
    clips = [*(clip for dataset in study.datasets for clip in dataset), *study.corpus.outside]
    paths = [path.expanduser().absolute() for path in given if path]
    return [
        *paths,
        *(path.resolve() for path in paths),
        *(clip.footage.path for clip in clips if clip.footage),
    ]
