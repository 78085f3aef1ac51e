"""Time every command and every public function once. Run it on a small input and on a large one.

    python benchmarks/waits.py DATASET VIDEO SEEDS

The commands share one new store, and the functions another. A job pays only for what is not yet stored.
"""

import inspect
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

import torch

import mer_core as mer
from mer_core import cli
from mer_core.lab.report.figures import Figures, saved

TIMED: set[str] = set()


def timed(name: str, work: Callable, *arguments: Any, **options: Any) -> Any:
    start = time.perf_counter()
    result = work(*arguments, **options)
    for figure in result if isinstance(result, Figures) else []:  # matplotlib draws only when it must
        saved(figure, "png")
    print(f"{time.perf_counter() - start:7.2f} s  {name}", flush=True)
    TIMED.add(name)
    return result


def call(function: Callable, *arguments: Any, **options: Any) -> Any:
    return timed(function.__name__, function, *arguments, **options)


def command(name: str, *arguments: object) -> None:
    words = [Path(sys.executable).with_name("mer"), name, *map(str, arguments)]
    timed(f"mer {name}", subprocess.run, words, check=True, capture_output=True)


def time_commands(data: Path, video: Path, seeds: int) -> None:
    command("check", data)
    command("inputs", data, "--out", "inputs")
    command("evaluate", data, "--method", "flow-svm", "--seeds", seeds, "--out", "run")
    command("compare", "run")
    command("train", data, "--method", "directed", "--out", "model.mer")
    command("predict", "model.mer", video, "--offset", 30)
    command("spot", video, "--model", "model.mer", "--csv", "events.csv")
    command("magnify", video, "--alpha", 10, "--out", "magnified.mp4")
    command("export", "model.mer", "model.onnx")
    command("report", "datasets", "--data", data)
    command("demo", "demo")
    command("init", "study")
    command("cache")


def time_functions(data: Path, video: Path, seeds: int) -> None:
    dataset = call(mer.open_dataset, data)
    call(mer.combine, [dataset])
    clip = max(dataset, key=lambda clip: clip.length)
    frames = clip.frames(112)
    call(mer.magnify, frames, clip.fps, 13)
    call(mer.accumulate, frames)
    call(mer.accumulation_images, frames, clip.fps)
    call(mer.align, frames)

    results = call(mer.evaluate, ["flow-svm", mer.Ststnet(epochs=2)], dataset, seeds)
    for function in (mer.scores, mer.score_intervals, mer.class_table, mer.paper_table, mer.learning_curves):
        call(function, results)
    for function in (mer.by_source, mer.split_runs, mer.plot_confusion):
        call(function, results)
    call(mer.score_table, results, against="flow-svm")
    call(mer.read_runs, [Path("run")])
    call(mer.published, "madfn-table-4")

    study = mer.Study(call(mer.load_params, "smoke", {"data": [data]}))
    call(mer.train, study.params.directed, dataset)
    pictures, _ = call(mer.grad_cam, call(mer.fold_models, study.params.directed, dataset))
    gallery = study.gallery(pictures, datasets=[dataset])
    call(mer.plot_gallery, gallery, ["face", "fine", "coarse"])
    call(mer.plot_overlays, gallery, heatmaps=["fine", "coarse"])
    call(mer.kept_pixels, torch.arange(49).repeat(len(dataset), 1), 14, 224)
    call(mer.wrap, dataset.title)
    call(mer.is_live)

    found = call(mer.spot, video, call(mer.load_model, "model.mer"))
    Path("truth.csv").write_text(f"video,onset,offset\n{video.name},20,30\n")
    call(mer.score_spotting, Path("truth.csv"), [found])
    call(mer.magnify_video, video, Path("again.mp4"), 10)


def main(data: str, video: str, seeds: str) -> None:
    given = Path(data).absolute(), Path(video).absolute(), int(seeds)
    functions = {name for name in mer.__all__ if inspect.isfunction(getattr(mer, name))} - {"empty_store"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for jobs in (time_commands, time_functions):
            with mer.empty_store():
                jobs(*given)
    if missed := {*functions, *(f"mer {name}" for name in cli.main.commands)} - TIMED:
        sys.exit(f"Not timed: {', '.join(sorted(missed))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
