"""predict, spot and export."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mer_core.data.clips import SYNTHETIC
from mer_core.errors import UserError
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.store import write_atomically
from mer_core.evaluation.threads import map_on_threads
from mer_core.inference.model import Model, in_words, likeliest, load_model
from mer_core.inference.videos import open_clip

_VIDEOS_AT_ONCE = 64


def _finish(entries: list[dict], model: Model | None, as_json: bool, **more: Any) -> int:
    """Each bad video is named, and makes the status 2."""
    if as_json:
        print(json.dumps({"model": model and model.card.model_dump(), "videos": entries, **more}, indent=2))
    for entry in (failed := [entry for entry in entries if "error" in entry]):
        print(f"Error: {entry['video']}: {entry['error']}", file=sys.stderr)
    return 2 if failed else 0


def predict(
    model_file: Path, videos: Sequence[Path], as_json: bool, pictures: Path | None, **options: Any
) -> int:
    model = load_model(model_file)
    if pictures:
        from mer_core.reporting.explanations import explainer

        explain = explainer(model)

    def prepared(video: Path) -> Any:
        try:
            return (clip := open_clip(video, **options)), model.inputs(clip)
        except (UserError, OSError) as error:
            return str(error)

    entries, lines = [], [repr(model)]
    for start in range(0, len(videos), _VIDEOS_AT_ONCE):
        some = videos[start : start + _VIDEOS_AT_ONCE]
        for video, outcome in zip(some, map_on_threads(prepared, some, "Reading", Execution()), strict=True):
            entries.append(entry := dict[str, Any](video=str(video)))
            if isinstance(outcome, str):
                entry["error"] = outcome
                continue
            probabilities = model.probabilities(outcome[1])
            entry |= {"predicted": likeliest(probabilities), "probabilities": probabilities}
            lines.append(f"{video}: {in_words(probabilities)}")
            if pictures:
                entry["picture"] = str(file := pictures / f"{len(entries)}-{video.stem}.png")
                write_atomically(file, explain(outcome[0], outcome[1], in_words(probabilities)).png())
    if not as_json:
        print(*lines, sep="\n")
    return _finish(entries, model, as_json)


def spot(
    videos: Sequence[Path], model_file: Path | None, truth: Path | None, as_json: bool, **options: Any
) -> int:
    from mer_core.inference import spotting
    from mer_core.inference.spotting_scores import read_truth, spotting_scores

    def say(text: object) -> None:
        if not as_json:
            print(text, flush=True)

    truths = read_truth(truth, videos) if truth else None
    if model := load_model(model_file) if model_file else None:
        say(model)
    given = {name: value for name, value in options.items() if value is not None}
    entries: list[dict[str, Any]] = []
    for video in videos:
        try:
            found = spotting.spot(video, model, **given)
        except (UserError, OSError) as error:
            entries.append({"video": str(video), "error": str(error)})
            continue
        counts = {name: getattr(found, name) for name in ("fps", "frames", "frames_with_face", "synthetic")}
        entries.append({"video": str(video), **counts, "intervals": list(map(asdict, found.intervals))})
        say("\n  ".join([f"{video}: {found}", *map(str, found.intervals)]))
    scores = None
    if truths:  # a video that failed has missed all of its intervals
        spans = [
            [(each["onset"], each["offset"]) for each in entry.get("intervals", ())] for entry in entries
        ]
        scores = spotting_scores(zip(truths, spans, strict=True))
        figures = ", ".join(f"{name.replace('_', ' ')} {round(value, 3):g}" for name, value in scores.items())
        say(figures + SYNTHETIC * any(entry.get("synthetic") for entry in entries))
    return _finish(entries, model, as_json, scores=scores)


def export(model_file: Path, out: Path) -> int:
    if out.suffix != ".onnx":
        raise UserError("give a name that ends in .onnx")
    from mer_core.inference.onnx_export import export_onnx

    export_onnx(model := load_model(model_file), out)
    print(f"{model}\nWrote {out}")
    return 0
