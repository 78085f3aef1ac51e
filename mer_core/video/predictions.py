"""Classifying many videos. A bad one is named with its cause, and the rest go on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mer_core import deferred
from mer_core.errors import UserError
from mer_core.files import require_ours
from mer_core.run.execution import Execution
from mer_core.run.threads import map_on_threads
from mer_core.video.clips import hint_for, open_clip
from mer_core.video.model import Model, likeliest

explanations = deferred.Module("mer_core.report.explanations")
_VIDEOS_AT_ONCE = 64


def predict_each(
    model: Model, videos: Sequence[Path], pictures: Path | None, **options: Any
) -> Iterator[dict]:
    """Yield for each video its probabilities or its error. `pictures` is a folder for Grad-CAM."""
    if options.get("units") is not None and model.card.built_in and not model.method.oracle:
        raise UserError(f"--units has no effect, since this {model.method.title} model reads no annotations")
    files = []
    if pictures:
        explanations.require_explainable(model)
        files = [require_ours(pictures / f"{at}-{video.stem}.png") for at, video in enumerate(videos, 1)]

    def prepared(video: Path) -> Any:
        try:
            clip = model.as_trained(open_clip(video, **options))
            return clip, model.inputs(clip), hint_for(clip)
        except (UserError, OSError) as error:
            return str(error)

    for start in range(0, len(videos), _VIDEOS_AT_ONCE):
        some = videos[start : start + _VIDEOS_AT_ONCE]
        outcomes = map_on_threads(prepared, some, "Reading", Execution())
        for at, (video, outcome) in enumerate(zip(some, outcomes, strict=True), start):
            if isinstance(outcome, str):
                yield {"video": str(video), "error": outcome}
                continue
            clip, inputs, hint = outcome
            probabilities = model.probabilities(inputs)
            entry = {
                "video": str(video),
                "predicted": likeliest(probabilities),
                "probabilities": probabilities,
            }
            entry["hint"] = hint
            if pictures:
                explanations.write_explanation(model, clip, inputs, files[at])
                entry["picture"] = str(files[at])
            yield entry
