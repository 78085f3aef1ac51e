"""The `mer` command: arguments only. The work is in `commands`, imported once they have been read."""

import io
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from mer_core.errors import DryRun, UserError

_PATH = click.Path(path_type=Path)
_METHODS = "dual-branch, madfn, au-only, lbp-top, bi-woof, off-apexnet, ststnet, flow-svm, flow-best"


def _together(*decorators: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_paths = click.argument("data", metavar="PATH...", nargs=-1, required=True, type=_PATH)
_videos = click.argument("videos", metavar="VIDEO...", nargs=-1, required=True, type=_PATH)
_model = click.argument("model_file", metavar="MODEL", type=_PATH)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_fps = click.option("--fps", type=float, help="The rate at which it was filmed.  [default: the file's]")
_settings = _together(
    click.option(
        "--params", metavar="NAME|FILE", help="demo, smoke, quick, overnight, paper, or a YAML file."
    ),
    click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Change one setting."),
    click.option("--protocol", metavar="NAME|FILE", help="megc, five-class, all, or a YAML file."),
    click.option("--sheet", "sheets", type=_PATH, multiple=True, help="The coding sheet to use."),
    click.option("--cropped", is_flag=True, help="The frames already show the face alone."),
    click.option("--fps", type=float, help="The frame rate of clips whose table gives none."),
    click.option("--box", "boxes", metavar="CLIP=X,Y,W,H", multiple=True, help="Crop a clip here."),
    click.option("--exclude", metavar="CLIP", multiple=True, help="Leave out dataset/subject/clip."),
    click.option("--workers", type=int, help="Clips or folds at a time.  [default: one per core]"),
)
_training = _together(
    click.option("--device", help="auto, cpu, cuda, cuda:N or mps.  [default: auto]"),
    click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster."),
    click.option("--dry-run", is_flag=True, help="Estimate time and disk space, and stop."),
)


def _run(module: str, arguments: dict[str, Any]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console that lacks a clip name's letters
    command = str(click.get_current_context().command.name)
    try:
        sys.exit(getattr(import_module(f"mer_core.commands.{module}"), command)(**arguments))
    except DryRun:
        sys.exit(0)
    except BrokenPipeError:
        raise  # click ends quietly
    except (UserError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="mer-core")
def main() -> None:
    """Micro-expression recognition, scored on subjects that the model never saw.

    PATH is a dataset's folder, a table of your own clips, or an .npz of precomputed inputs.
    MER_CACHE names the folder in which finished work is stored.
    """


@main.command()
@click.argument("notebooks", metavar="[NOTEBOOK]...", nargs=-1)
@click.option("--data", type=_PATH, multiple=True, help="A dataset. With none, the synthetic demo.")
@click.option("--out", type=_PATH, help="[default: reports/<params name>]")
@click.option("--zip", "as_zip", is_flag=True, help="Also pack the report into one file, beside its folder.")
@_settings
@_training
def report(**arguments: Any) -> None:
    """Run notebooks into HTML pages. Params default to demo, or to quick with --data."""
    _run("reports", arguments)


@main.command()
@_paths
@_json
@click.option("--contact-sheet", metavar="FILE.html", type=_PATH, help="Write every crop to one page.")
@_settings
def check(**arguments: Any) -> None:
    """Say what a dataset holds, and list all that is wrong with it."""
    _run("datasets", arguments)


@main.command()
@_paths
@click.option("--method", required=True, metavar="NAME|FILE.py:NAME", help=f"{_METHODS}, or your own.")
@click.option(
    "--choose", "choices", metavar="KEY=[A,B]", multiple=True, help="Let inner folds choose a setting."
)
@click.option("--choose-epoch", is_flag=True, help="Let inner folds choose the epoch.")
@click.option("--hold-out", type=click.Choice(["subject", "dataset"]), default="subject", show_default=True)
@click.option("--seeds", type=int, help="Repeat with this many seeds.")
@click.option("--epochs", type=int)
@click.option("--out", type=_PATH, help="A folder for predictions.csv and metrics.json.")
@_settings
@_training
def evaluate(**arguments: Any) -> None:
    """Score a method, leaving out one subject at a time. Params default to paper."""
    _run("runs", arguments)


@main.command()
@click.argument("runs", metavar="RUN_OR_CSV...", nargs=-1, required=True, type=_PATH)
@click.option("--reported", type=_PATH, multiple=True, help="A table of published figures to list too.")
@click.option("--latex", "layout", flag_value="latex", help="Print LaTeX.")
@click.option("--csv", "layout", flag_value="csv", help="Print CSV.")
def compare(**arguments: Any) -> None:
    """Tabulate runs with intervals, and test each against the first."""
    _run("runs", arguments)


@main.command()
@_paths
@click.option("--method", default="dual-branch", show_default=True, help="Whose inputs to compute.")
@click.option("--out", type=_PATH, required=True, help="A new folder.")
@_settings
def inputs(**arguments: Any) -> None:
    """Export crops, apexes, inputs and folds for other code."""
    _run("datasets", arguments)


@main.command()
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option("--subjects", type=int, default=6, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
def demo(**arguments: Any) -> None:
    """Write the synthetic demo: datasets laid out as CASME II, SMIC and SAMM are, and a recording."""
    _run("datasets", arguments)


@main.command()
@_paths
@click.option("--method", required=True, metavar="NAME", help=f"{_METHODS}.")
@click.option("--out", metavar="MODEL", type=_PATH, required=True, help="The file to write.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--epochs", type=int)
@_settings
@_training
def train(**arguments: Any) -> None:
    """Fit a method to whole datasets, and save the model. Params default to paper."""
    _run("runs", arguments)


@main.command()
@_model
@_videos
@_json
@click.option("--pictures", metavar="DIR", type=_PATH, help="Draw each input and Grad-CAM. They show faces.")
@_fps
@click.option("--cropped", is_flag=True, help="The frames already show the face alone.")
@click.option("--box", metavar="X,Y,W,H", help="Crop here, in place of finding the face.")
@click.option("--onset", type=int, help="The first frame to use.")
@click.option("--offset", type=int, help="The last frame to use.")
@click.option("--units", metavar="4+7", help="Annotated action units, for a model that reads them.")
def predict(**arguments: Any) -> None:
    """Give class probabilities for videos or frame folders of one expression each."""
    _run("videos", arguments)


@main.command()
@_videos
@click.option("--model", "model_file", metavar="MODEL", type=_PATH, help="Classify each interval too.")
@click.option("--truth", metavar="TABLE", type=_PATH, help="Score against the columns video, onset, offset.")
@click.option("--threshold", type=click.FloatRange(min=1), help="The lowest score that counts.  [default: 6]")
@_fps
@_json
def spot(**arguments: Any) -> None:
    """Find brief facial movements in long recordings."""
    _run("videos", arguments)


@main.command()
@_model
@click.argument("out", metavar="OUT.onnx", type=_PATH)
def export(**arguments: Any) -> None:
    """Write a dual-branch model's network as ONNX."""
    _run("videos", arguments)


@main.command()
@click.argument("folder", metavar="DIR", type=_PATH)
def init(**arguments: Any) -> None:
    """Copy the notebooks and params into a project of your own."""
    _run("upkeep", arguments)


@main.command()
@click.option(
    "--prune",
    type=click.Choice(["folds", "weights", "inputs", "surveys", "demo", "all"]),
    multiple=True,
    help="Remove the entries of this kind. They are computed again when needed.",
)
@click.option("--method", metavar="NAME", help="Only this method's folds and weights.")
@click.option(
    "--older-than", metavar="DAYS", type=click.FloatRange(min=0), default=0, help="Only older entries."
)
def cache(**arguments: Any) -> None:
    """List stored results with their sizes, or prune them."""
    _run("upkeep", arguments)
