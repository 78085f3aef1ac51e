"""A method fitted to whole datasets, as one safetensors file that holds arrays and JSON, and no code."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.folds import Fit
from mer_core.evaluation.jobs import versions
from mer_core.evaluation.results import kept_weights
from mer_core.inference.videos import open_clip
from mer_core.methods import method_named
from mer_core.methods.base import Method, Predictor, Weights
from mer_core.motion.crop import CROP_HEIGHT, CROP_WIDTH
from mer_core.settings import Settings

FORMAT = 1
_NOTE = "mer"  # the entry of the file's metadata that holds the card


class Card(Settings):
    """All that a model's file says about it."""

    format: int = FORMAT
    method: str
    classes: tuple[str, ...] = Field(min_length=2)
    settings: dict[str, Any]  # every one, so that a later change of defaults cannot alter the model
    preprocessing: dict[str, Any]
    trained_on: str
    sources: tuple[str, ...]
    synthetic: bool
    precomputed: bool  # some training clips were ready-made inputs
    seed: int
    versions: dict[str, str]


@dataclass(frozen=True, repr=False)
class Model:
    card: Card
    weights: Weights

    @classmethod
    def of(cls, fit: Fit[Method], dataset: Dataset) -> "Model":
        """From a finished fit to the whole dataset."""
        crop = f"upright, two pupil distances wide, {CROP_WIDTH}:{CROP_HEIGHT}, without black frames"
        inputs = fit.stage.inputs
        card = Card(
            method=fit.stage.name,
            classes=tuple(fit.classes),
            settings=fit.stage.model_dump(mode="json"),
            preprocessing={
                "crop": crop,
                "inputs": type(inputs).__name__.strip("_"),
                **inputs.model_dump(mode="json"),
            },
            trained_on=repr(dataset),
            sources=tuple(f"{source.title}: {source}" for source in dataset.sources),
            synthetic=dataset.synthetic,
            precomputed=any(clip.footage is None for clip in dataset),
            seed=fit.seed,
            versions=versions(),
        )
        return cls(card, kept_weights(fit))

    @cached_property
    def method(self) -> Method:
        return method_named(self.card.method)(**self.card.settings)

    @cached_property
    def predictor(self) -> Predictor:
        return self.method.restore(self.weights, len(self.card.classes))

    def save(self, file: str | Path) -> None:
        store.write_weights(Path(file), self.weights, **{_NOTE: self.card.model_dump_json()})

    def inputs(self, clip: Clip) -> np.ndarray:
        if self.method.oracle and clip.units is None:
            raise UserError("this model reads annotated action units: give them with --units, as in 4+7")
        return self.method.inputs(clip.unlabelled())

    def probabilities(self, inputs: np.ndarray) -> dict[str, float]:
        return dict(zip(self.card.classes, self.predictor(inputs[None])[0].tolist(), strict=True))

    def predict(self, video: str | Path | np.ndarray, **options: Any) -> dict[str, float]:
        """Each class's probability for a video, a folder of frames, or uint8 frames in memory.

        `options` are fps, cropped, box, onset, offset and units, as in a table of clips.
        """
        return self.probabilities(self.inputs(open_clip(video, **options)))

    def __repr__(self) -> str:
        card = self.card
        return "\n".join(
            [f"{card.method}, trained on {card.trained_on}"]
            + ["It was trained on synthetic data: its answers say nothing about real faces."] * card.synthetic
            + ["It was trained on precomputed flow, which may differ from that of a video."]
            * card.precomputed
            + ["It is an oracle: it reads annotated action units."] * self.method.oracle
        )


def likeliest(probabilities: dict[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def in_words(probabilities: dict[str, float]) -> str:
    shares = ", ".join(f"{name} {share:.2f}" for name, share in probabilities.items())
    return f"{likeliest(probabilities)} ({shares})"


def load_model(file: str | Path) -> Model:
    if not (path := Path(file).expanduser()).is_file():
        raise UserError(f"there is no model file {file}")
    try:
        weights, notes = store.read_weights(path)
        written = json.loads(notes[_NOTE])
        newer = written["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path.name} is not a model written by `mer train`, or it is damaged") from None
    if newer:
        raise UserError(
            f"{path.name} has format {written['format']}, from a later mer-core: upgrade to open it"
        )
    model = Model(Card(**written), weights)
    try:
        _ = model.predictor
    except (RuntimeError, KeyError, TypeError):
        raise UserError(f"the weights in {path.name} do not fit its settings") from None
    return model
