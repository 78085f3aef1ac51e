"""What each `mer` command does. Each returns its exit status, and imports only what it needs."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mer_core.api import examine
from mer_core.data.demo.writer import Demo, write_demo
from mer_core.data.entries import parse_box
from mer_core.data.reading import Reading
from mer_core.errors import DryRun, UserError
from mer_core.methods import method_named
from mer_core.methods.base import Method
from mer_core.params import Params, default_choice, load_params, parse_assignments
from mer_core.settings import parse_yaml


def _params(
    default: str,
    params: str | None,
    assignments: Sequence[str],
    boxes: Sequence[str],
    method: str | None = None,
    **options: Any,
) -> Params:
    """Named options go over `--set`, and `--set` over the params file."""
    if malformed := [text for text in boxes if "=" not in text]:
        raise UserError(f"--box needs CLIP=X,Y,W,H, not '{malformed[0]}'")
    options["boxes"] = {clip: parse_box(box) for clip, _, box in (text.rpartition("=") for text in boxes)}
    given = {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value not in ((), {})
    }
    reading = {name: given.pop(name) for name in Reading.model_fields if name in given}
    return load_params(
        params or default,
        parse_assignments(assignments, method),
        given,
        {"reading": reading},
    )


def _outside_data(out: Path, params: Params) -> Path:
    for folder in params.data:
        if out.resolve().is_relative_to(folder.expanduser().resolve()):
            raise UserError(
                f"{out} lies inside {folder}, and dataset folders are never written to: choose another place"
            )
    return out


def check(as_json: bool, contact_sheet: Path | None, **options: Any) -> int:
    from mer_core.reporting.check import check_record, check_text, write_contact_sheet

    params = _params("paper", **options)
    if contact_sheet and _outside_data(contact_sheet, params).suffix != ".html":
        raise UserError("the contact sheet is a web page: give a name that ends in .html")
    dataset = examine(params.data, params.reading, params)
    print(json.dumps(check_record(dataset), indent=2) if as_json else check_text(dataset))
    if contact_sheet:
        write_contact_sheet(dataset, contact_sheet, params)
    if stops := sum(finding.fatal for finding in dataset.findings):
        raise UserError(f"{stops} of the findings must be dealt with before any training")
    return 0


def _method_and_params(method: str, assignments: Sequence[str], **options: Any) -> tuple[Method, Params]:
    """A built-in method under the params, or the user's own with the bare settings that are its own."""
    if ":" not in method:
        params = _params("paper", method=method_named(method).name, assignments=assignments, **options)
        return params.method(method), params
    from mer_core.methods.custom import method_from_file

    own = method_from_file(method)
    changes = {
        text: text.partition("=") for text in assignments if text.partition("=")[0] in type(own).model_fields
    }
    params = _params(
        "paper", method=method, assignments=[text for text in assignments if text not in changes], **options
    )
    return own.but(**{name: parse_yaml(value, name) for name, _, value in changes.values()}), params


def _candidates(method: Method, choices: Sequence[str]) -> list[Method]:
    candidates = [method]
    for name, _, text in (choice.partition("=") for choice in choices):
        if not isinstance(values := parse_yaml(text, f"--choose {name}"), list):
            raise UserError(f"--choose needs a list, as in '{name}=[1, 2]'")
        candidates = [candidate.but(**{name: value}) for candidate in candidates for value in values]
    return candidates


def evaluate(
    epochs: int | None,
    choices: Sequence[str],
    choose_epoch: bool,
    hold_out: str,
    out: Path | None,
    assignments: Sequence[str],
    **options: Any,
) -> int:
    import pandas as pd

    from mer_core.evaluation.backlog import unfinished
    from mer_core.evaluation.results import ORACLE, predictions
    from mer_core.evaluation.selection import Best
    from mer_core.reporting.exports import run_record, write_run
    from mer_core.reporting.score_tables import tables_by_dataset
    from mer_core.study import Study

    method, params = _method_and_params(
        assignments=[*assignments, *([] if epochs is None else [f"epochs={epochs}"])], **options
    )
    chosen = (
        Best(candidates=tuple(_candidates(method, choices)), epochs=choose_epoch)
        if choices or choose_epoch
        else method
    )
    params.find_device()
    if out and _outside_data(out, params) and not params.dry_run:
        out.mkdir(parents=True, exist_ok=True)  # now, not after an hour of training
    study = Study(params, composite=True)
    (dataset,) = study.datasets
    print(dataset, *(f"  {source.title}: {source}" for source in dataset.sources), sep="\n")
    if dataset.findings:
        print(f"  findings: {len(dataset.findings)}, which `mer check` lists")
    runs = [each for each in (chosen, chosen.control) if each]
    try:
        plans = [study.plan(each, dataset, hold_out=hold_out) for each in runs]
        print(f"{method.name}: {len(plans[0])} folds, {len(unfinished(plans[0]))} to train", flush=True)
        study.train([fold for folds in plans for fold in folds])
    except DryRun:
        return 0
    results = [predictions(folds) for folds in plans]
    names = [each.name + ORACLE * each.oracle for each in runs]
    print(
        tables_by_dataset(
            pd.concat(rows.assign(variant=name) for rows, name in zip(results, names, strict=True)),
            dataset.title,
            names[0],
        )
    )
    if out:
        record, *control = (
            run_record(rows, each, dataset) | {"hold_out": hold_out}
            for rows, each in zip(results, runs, strict=True)
        )
        write_run(results[0], record | ({"control": control[0]} if control else {}), out)
    return 0


def compare(runs: Sequence[Path], reported: Sequence[Path], layout: str | None) -> int:
    from mer_core.reporting import compare

    tables = compare.compare(runs, reported)
    print({"csv": compare.as_csv, "latex": compare.as_latex}.get(layout or "", repr)(tables))
    return 0


def report(notebooks: Sequence[str], out: Path | None, **options: Any) -> int:
    from mer_core.reporting.batch import estimate_reports, find_notebooks, protocols_of, write_reports
    from mer_core.study import Study

    params = _params(default_choice(options["data"]), **options)
    files = find_notebooks(notebooks)
    folder = _outside_data(out or Path("reports", params.name), params)
    params.find_device()
    study = Study(params)
    for protocol in protocols_of(files):
        Study(params, protocol=protocol)  # its further clips may have faults of their own
    print(study, flush=True)
    if params.dry_run:
        estimate_reports(study, files)
        print("Folds that notebooks share are counted under each, and trained once.")
        return 0
    folder.mkdir(parents=True, exist_ok=True)
    failures = write_reports(study, files, folder)
    print(f"Wrote {folder / 'index.html'}")
    for name, reason in failures.items():
        print(f"Error: {name} failed: {reason}", file=sys.stderr)
    return max((2 if reason.startswith("UserError") else 1 for reason in failures.values()), default=0)


def inputs(out: Path, **options: Any) -> int:
    from mer_core.reporting.exports import write_inputs

    chosen, params = _method_and_params(**options)
    if _outside_data(out, params).exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty: give a new folder")
    dataset = examine(params.data, params.reading, params).require_sound()
    write_inputs(dataset, chosen, out, params)
    print(f"{dataset}\nWrote {out}")
    return 0


def demo(folder: Path, **settings: int) -> int:
    write_demo(folder, Demo(**settings))
    print(f"Wrote synthetic datasets to {folder}: casme2, smic and samm")
    return 0
