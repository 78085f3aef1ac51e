"""The `mer` command. It reads arguments and prints, and the library does the work.

Each command imports what it needs, so that `mer --help` starts at once.
"""

import io
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import mer_core
from mer_core.errors import UserError
from mer_core.lab import DryRun
from mer_core.lab.files import outside_data, require_empty, require_ours, store_folder
from mer_core.lab.notebooks import find_notebooks, start_project
from mer_core.lab.run import KINDS, collect_seldom

_PATH = click.Path(path_type=Path)
_METHODS = (
    "dual-branch, directed, madfn, madfn-units, au-only, lbp-top, bi-woof, off-apexnet, ststnet, "
    "flow-svm, flow-best, flow-transfer"
)


class _Number(click.FloatRange):
    """click's own float takes nan, which passes every range."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def _one_of(*names: str) -> click.Choice:
    return click.Choice(names, case_sensitive=False)


def _together(*decorators: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_paths = click.argument("data", metavar="PATH...", nargs=-1, required=True, type=_PATH)
_videos = click.argument("videos", metavar="VIDEO...", nargs=-1, required=True, type=_PATH)
_model = click.argument("model_file", metavar="MODEL", type=_PATH)
_method = click.option(
    "--method", required=True, metavar="NAME|FILE.py:NAME", help=f"{_METHODS}, or your own."
)
_own_method = click.option("--method", metavar="FILE.py:NAME", help="The method of a model of your own.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_cropped = click.option("--cropped", is_flag=True, help="The frames already show the face alone.")
_filming = _together(
    click.option(
        "--fps",
        type=_Number(min=0, min_open=True),
        help="The rate at which it was filmed.  [default: the file's]",
    ),
    _cropped,
    click.option("--box", metavar="X,Y,W,H", help="Where the face is, in place of finding it."),
)
_settings = _together(
    click.option("--params", metavar="NAME|FILE", help="demo, quick, study, overnight, paper, or a file."),
    click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Change one setting."),
    click.option(
        "--protocol", metavar="NAME|FILE", help="megc, five-class, all, design, confirm, or a file."
    ),
    click.option("--sheet", "sheets", type=_PATH, multiple=True, help="The coding sheet to use."),
    _cropped,
    click.option(
        "--fps", type=_Number(min=0, min_open=True), help="The frame rate of clips whose table gives none."
    ),
    click.option("--box", "boxes", metavar="CLIP=X,Y,W,H", multiple=True, help="Crop a clip here."),
    click.option("--exclude", metavar="CLIP", multiple=True, help="Leave out dataset/subject/clip."),
    click.option(
        "--subjects",
        type=_one_of("same", "different"),
        help="Whether equal names in two tables are one person.",
    ),
    click.option("--workers", type=int, help="Clips or folds at a time; 0 stays in this process."),
)
_brief = click.option(
    "--brief", metavar="SECONDS", multiple=True, help="Cut each clip to the start of its movement."
)
_folds = click.option("--folds", metavar="K", type=int, help="Hold people out in K groups, in place of LOSO.")
_training = _together(
    click.option("--device", help="auto, cpu, cuda, cuda:N or mps.  [default: auto]"),
    click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster."),
    click.option("--dry-run", is_flag=True, help="Estimate time and disk space, and stop."),
)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """End a user's mistake in one message and the status 2."""
        collect_seldom()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # Windows would write its own code page to a file
                stream.reconfigure(
                    encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace"
                )
        try:
            return super().invoke(context)
        except DryRun as stop:
            print(stop)
        except BrokenPipeError:
            raise  # click ends quietly
        except (UserError, OSError, MemoryError) as error:
            cause = "this ran out of memory: use fewer --workers, or smaller settings"
            print(f"Error: {cause if isinstance(error, MemoryError) else error}", file=sys.stderr)
            sys.exit(2)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="mer-core")
def main() -> None:
    """Micro-expression recognition, scored on subjects that the model never saw.

    PATH is a dataset's folder, a table of your own clips, or an .npz of precomputed inputs.
    MER_CACHE names the folder in which finished work is stored.
    """


@main.command()
@click.argument("names", metavar="[NOTEBOOK]...", nargs=-1)
@click.option("--data", type=_PATH, multiple=True, help="A dataset. With none, the synthetic demo.")
@click.option("--out", type=_PATH, help="[default: reports/<params name>]")
@click.option("--zip", "as_zip", is_flag=True, help="Also pack the report into one file, beside its folder.")
@_folds
@_brief
@_settings
@_training
def report(names: Sequence[str], out: Path | None, as_zip: bool, **given: Any) -> None:
    """Run notebooks into HTML pages. Params default to demo, or to quick with --data."""
    from mer_core.lab.batch import make_report
    from mer_core.lab.options import report_params

    chosen = find_notebooks(names)
    failures = make_report(chosen, report_params(chosen, **given), out, as_zip)
    for name, reason in failures.items():
        print(f"Error: {name} failed: {reason}", file=sys.stderr)
    sys.exit(max((2 if reason.startswith("UserError") else 1 for reason in failures.values()), default=0))


@main.command()
@_paths
@_json
@click.option("--contact-sheet", metavar="FILE.html", type=_PATH, help="Write every crop to one page.")
@_settings
def check(as_json: bool, contact_sheet: Path | None, **given: Any) -> None:
    """Say what a dataset holds, and list all that is wrong with it."""
    from mer_core.lab.options import read_params
    from mer_core.lab.report.exports import check_record, check_text, write_contact_sheet
    from mer_core.lab.run.opening import examine

    params = read_params("paper", **given)
    if contact_sheet:
        if contact_sheet.suffix.lower() != ".html":
            raise UserError("the contact sheet is a web page: give a name that ends in .html")
        require_ours(outside_data(contact_sheet, params.data))
    dataset = mer_core.combine(examine(params.data, params.reading, params))
    print(json.dumps(check_record(dataset), indent=2) if as_json else check_text(dataset))
    if contact_sheet:
        write_contact_sheet(dataset, contact_sheet, params)
    if stops := sum(finding.fatal for finding in dataset.all_findings):
        raise UserError(f"{stops} of the findings must be dealt with before any training")


def _open(params: Any, folder: Path | None, train_on: Sequence[Path] = ()) -> tuple[Any, list[Any]]:
    """Return a study, and its data as one dataset. With `train_on`, those paths make a second one."""
    if len(set(params.brief)) > 1:
        raise UserError("this takes clips of one length: give --brief SECONDS once, or --brief whole")
    params.find_device()
    if folder and outside_data(folder, [*params.data, *train_on]) and not params.dry_run:
        folder.mkdir(parents=True, exist_ok=True)  # now, and not after an hour of training
    study = mer_core.Study(params.but(data=[*params.data, *train_on]), composite=not train_on)
    datasets = study.datasets
    if train_on:
        training = [each for each in datasets if each.sources[0].given_as in train_on]
        if not training or len(training) == len(datasets):
            raise UserError("--train-on holds the same people as the data: train on other people")
        datasets = [
            mer_core.combine(each for each in datasets if each not in training),
            mer_core.combine(training),
        ]
    for dataset in datasets:
        print(dataset, *(f"  {source.title}: {source}" for source in dataset.sources), sep="\n", flush=True)
        if dataset.findings:
            print(f"  findings: {len(dataset.findings)}, which `mer check` lists", flush=True)
    return study, datasets


@main.command()
@_paths
@_method
@click.option("--choose", "choices", metavar="KEY=[A,B]", multiple=True, help="Let inner folds choose this.")
@click.option("--choose-epoch", is_flag=True, help="Let inner folds choose the epoch.")
@click.option("--hold-out", type=_one_of("subject", "dataset"), default="subject", show_default=True)
@_folds
@_brief
@click.option(
    "--train-on", metavar="OTHER", type=_PATH, multiple=True, help="Train once there, and test here."
)
@click.option("--training-people", metavar="N", type=int, help="Train each fold on only N people.")
@click.option("--by", metavar="COLUMN", help="Also score the clips by this column of the sheet.")
@click.option("--seeds", type=int, help="Repeat with this many seeds.")
@click.option("--epochs", type=int)
@click.option("--out", type=_PATH, help="A folder for predictions.csv, metrics.json and training.csv.")
@_settings
@_training
def evaluate(
    choices: Sequence[str],
    choose_epoch: bool,
    hold_out: str,
    train_on: Sequence[Path],
    training_people: int | None,
    by: str | None,
    out: Path | None,
    **given: Any,
) -> None:
    """Score a method on subjects that it never saw. Params default to paper."""
    from mer_core.lab.options import method_and_params, refuse_repeats, with_choices
    from mer_core.lab.planning import with_classes_of
    from mer_core.lab.report.runs import require_run_folder, write_run
    from mer_core.lab.report.score_tables import groups_of

    refuse_repeats(given["assignments"], given["epochs"], choices)
    method, params = method_and_params(**given)
    variant = with_choices(method, choices, choose_epoch)
    if out:
        require_run_folder(out)
    if train_on and (given["folds"] or any(text.startswith("folds") for text in given["assignments"])):
        raise UserError("--train-on trains once, so --folds would have no effect")
    study, (dataset, *other) = _open(params, out, train_on)
    dataset = with_classes_of(variant, dataset)
    if by:
        groups_of([dataset], by)  # a wrong title is refused before any training
    results = study.evaluate(
        variant,
        dataset,
        hold_out=hold_out,
        train_on=other[0] if other else None,
        training_people=training_people,
    )
    notes = results.attrs["notes"]
    print(f"{method.title}: {notes.folds} folds, {notes.trained} to train")
    print(mer_core.score_table(mer_core.by_source(results), against=variant.title))
    if out:
        write_run(results, variant, dataset, out)
    if by:
        print(f"\n{mer_core.score_table(mer_core.by_group(results, dataset, by))}")


@main.command()
@click.argument("paths", metavar="RUN_OR_CSV...", nargs=-1, required=True, type=_PATH)
@click.option(
    "--reported",
    metavar="FILE|NAME",
    multiple=True,
    help="Published figures: yours, or later-scores, madfn-table-4, …",
)
@click.option("--paper-table", is_flag=True, help="Print the field's table: datasets across, UF1 and UAR.")
@click.option("--label", help="The paper table's LaTeX label.  [default: tab:results]")
@click.option("--latex", "as_latex", is_flag=True, help="Print LaTeX.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def compare(
    paths: Sequence[Path],
    reported: Sequence[str],
    paper_table: bool,
    label: str | None,
    as_latex: bool,
    as_csv: bool,
) -> None:
    """Tabulate runs with intervals, and test each against the first."""
    if as_latex and as_csv:
        raise UserError("give --latex or --csv, not both")
    if label and not paper_table:
        raise UserError("--label belongs to --paper-table: give both")
    results = mer_core.read_runs(paths)
    if paper_table:
        tables = mer_core.paper_table(results, reported, label or "tab:results")
    else:
        tables = mer_core.score_table(
            mer_core.by_source(results), reported, against=results["variant"].iloc[0]
        )
    print(tables.to_latex() if as_latex else tables.to_csv() if as_csv else tables)


@main.command()
@_paths
@click.option("--method", default="dual-branch", show_default=True, help="Whose inputs to compute.")
@click.option("--out", type=_PATH, required=True, help="A new folder.")
@_folds
@_brief
@_settings
def inputs(out: Path, **given: Any) -> None:
    """Export crops, apexes, inputs and folds for other code."""
    from mer_core.lab.options import method_and_params
    from mer_core.lab.planning import folds_for
    from mer_core.lab.report.exports import write_inputs
    from mer_core.loso import held_out_people

    method, params = method_and_params(**given)
    require_empty(outside_data(out, params.data))
    _, (dataset,) = _open(params, None)
    folds = held_out_people(dataset, folds=folds_for(dataset, params.folds))
    write_inputs(dataset, method, out, folds, params)
    print(f"Wrote {out}")


@main.command()
@click.argument("name", type=_one_of("pedfe", "flow"))
@click.argument("folder", metavar="DIR", type=_PATH)
def fetch(name: str, folder: Path) -> None:
    """Download PEDFE, or the flow of MEGC2019's clips, with git. Neither needs a licence."""
    from mer_core.lab.data.fetching import SOURCES
    from mer_core.lab.data.fetching import fetch as fetch_source

    source = SOURCES[name]
    is_new = fetch_source(source, folder)
    print(f"{'Fetched' if is_new else 'Already fetched:'} {source.title} in {folder}")


@main.command()
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option("--subjects", type=int, default=6, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
def demo(folder: Path, subjects: int, seed: int) -> None:
    """Write the synthetic demo: datasets laid out as CASME II, SMIC and SAMM are, and a recording."""
    from mer_core.lab.data.demo import Demo, write_demo, write_recording

    write_demo(folder, Demo(subjects=subjects, seed=seed))
    write_recording(folder / "recording", seed)
    print(f"Wrote synthetic data to {folder}: casme2, smic, samm and a recording")


@main.command()
@_paths
@_method
@click.option("--out", metavar="MODEL", type=_PATH, required=True, help="The file to write.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--epochs", type=int)
@_brief
@_settings
@_training
def train(out: Path, seed: int, **given: Any) -> None:
    """Fit a method to whole datasets, and save the model. Params default to paper."""
    from mer_core.lab.options import method_and_params
    from mer_core.lab.video.model import MARK

    method, params = method_and_params(**given)
    require_ours(outside_data(out, params.data), MARK)
    study, (dataset,) = _open(params, out.parent)
    model = study.train(method, dataset, seed)
    model.save(out)
    print(f"{model}\nWrote {out}")


def _load(model_file: Path, method: str | None) -> Any:
    from mer_core.lab.run.custom import method_from_file

    return mer_core.load_model(model_file, method_from_file(method) if method else None)


def _finish(entries: list[dict], model: Any, as_json: bool, **more: Any) -> None:
    """Each bad video is named, and makes the status 2."""
    from mer_core.lab.video.model import NOT_A_FEELING

    if as_json:
        about = {"model": model and model.card.model_dump(), "caution": model and NOT_A_FEELING}
        print(json.dumps({**about, "videos": entries, **more}, indent=2))
    for entry in (failed := [entry for entry in entries if "error" in entry]):
        print(f"Error: {entry['video']}: {entry['error']}", file=sys.stderr)
    sys.exit(2 if failed else 0)


@main.command()
@_model
@_videos
@_own_method
@_json
@click.option("--pictures", metavar="DIR", type=_PATH, help="Draw each input and Grad-CAM. They show faces.")
@_filming
@click.option("--onset", type=int, help="The first frame to use.")
@click.option("--offset", type=int, help="The last frame to use.")
@click.option("--units", metavar="4+7", help="Annotated action units, for a model that reads them.")
def predict(model_file: Path, method: str | None, as_json: bool, **given: Any) -> None:
    """Give class probabilities for videos or frame folders of one expression each."""
    from mer_core.lab.report.videos import predict_each
    from mer_core.lab.video.model import in_words

    model = _load(model_file, method)
    entries = list(predict_each(model, **given))
    if not as_json:
        print(model)
        for entry in (entry for entry in entries if "error" not in entry):
            print(f"{entry['video']}: {in_words(entry['probabilities'])}")
            if entry["hint"]:
                print(f"  {entry['hint']}")
    _finish(entries, model, as_json)


@main.command()
@_videos
@click.option("--model", "model_file", metavar="MODEL", type=_PATH, help="Classify each interval too.")
@_own_method
@click.option(
    "--truth", metavar="TABLE", type=_PATH, help="Score against your table, or a benchmark's sheet."
)
@click.option("--threshold", type=_Number(min=1), help="The lowest score that counts.")
@_filming
@click.option("--csv", "csv_file", metavar="FILE", type=_PATH, help="Write a row for each event.")
@click.option("--eaf", "eaf_file", metavar="FILE", type=_PATH, help="Write one video's events for ELAN.")
@_json
def spot(model_file: Path | None, method: str | None, as_json: bool, **given: Any) -> None:
    """Find facial movements in long recordings: brief ones (micro) and longer ones (macro)."""

    from mer_core.lab.report.videos import spot_each

    def say(text: object) -> None:
        if not as_json:
            print(text, flush=True)

    if method and not model_file:
        raise UserError("--method names the code of a model of your own: give its --model too")
    if model := _load(model_file, method) if model_file else None:
        say(model)
    entries, scores = spot_each(model=model, say=say, **given)
    _finish(entries, model, as_json, scores=scores)


@main.command()
@click.argument("video", metavar="VIDEO", type=_PATH)
@click.option("--alpha", type=_Number(min=1), required=True, help="The magnification factor.")
@click.option("--band", metavar="LOW,HIGH", default="1,15", show_default=True, help="The frequencies, in Hz.")
@click.option("--out", metavar="OUT.mp4", type=_PATH, required=True, help="The H.264 file to write.")
@click.option("--face", is_flag=True, help="Follow the face, hold it still, and magnify it alone.")
@click.option("--beside", is_flag=True, help="Show the original on the left.")
@click.option(
    "--fps",
    type=_Number(min=0, min_open=True),
    help="The rate at which it was filmed.  [default: the file's]",
)
def magnify(band: str, out: Path, **given: Any) -> None:
    """Make the small movements in a video larger."""
    try:
        low, high = map(float, band.split(","))
    except ValueError:
        raise UserError(f"--band needs two numbers, as in 1,15, not '{band}'") from None
    frames = mer_core.magnify_video(out=out, band=(low, high), **given)
    print(f"Wrote {frames:,} frames to {out}")


@main.command()
@_model
@click.argument("out", metavar="OUT.onnx", type=_PATH)
def export(model_file: Path, out: Path) -> None:
    """Write the network of a dual-branch or directed model as ONNX."""
    from mer_core.lab.video.onnx_export import export_onnx

    if out.suffix.lower() != ".onnx":
        raise UserError("give a name that ends in .onnx")
    export_onnx(model := mer_core.load_model(model_file), out)
    print(f"{model}\nWrote {out}")


@main.command()
@click.argument("folder", metavar="DIR", type=_PATH)
def init(folder: Path) -> None:
    """Start a project of your own, with the notebooks, the params, a method file and a blank notebook."""
    start_project(folder)
    print(f"Wrote notebooks, params and my_method.py to {folder}. Inside it, `mer` uses these copies.")


@main.command()
@click.option("--prune", type=_one_of(*KINDS, "all"), multiple=True, help="Remove entries of this kind.")
@click.option("--method", metavar="NAME", help="Only this method's folds and weights.")
@click.option("--older-than", metavar="DAYS", type=_Number(min=0), default=0, help="Only older ones.")
def cache(prune: Sequence[str], method: str | None, older_than: float) -> None:
    """List stored results with their sizes, or prune them. They are computed again when needed."""
    from mer_core.lab.run.store import describe_stored, find_stored

    entries = find_stored(KINDS if "all" in prune or not prune else prune, method, older_than)
    if prune:
        for entry in entries:
            entry.remove()
    print(f"{'Removed from' if prune else 'Stored in'} {store_folder()}\n{describe_stored(entries)}")
