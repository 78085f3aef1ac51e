"""A fitted method. Its file is safetensors, which holds arrays and JSON and no code."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from mer_core.clips import Clip, read_only
from mer_core.errors import UserError
from mer_core.face.crop import CROP_HEIGHT, CROP_WIDTH
from mer_core.lab.data.catalogue import dataset_name
from mer_core.lab.data.dataset import Dataset
from mer_core.lab.files import require_ours, write_atomically
from mer_core.lab.run import store
from mer_core.lab.run.custom import Custom, model_arguments
from mer_core.lab.run.fingerprints import has_same_inputs, has_same_network, take_fingerprints
from mer_core.lab.run.fits import Fit, curves_of
from mer_core.lab.run.keys import key_of
from mer_core.lab.run.own_code import OwnCode, Seen, imported_afresh, is_plain, note_loaded
from mer_core.lab.run.tasks import versions
from mer_core.lab.video.clips import open_clip
from mer_core.methods.base import Method, Predictor, Weights
from mer_core.methods.registry import METHODS, method_named
from mer_core.settings import Settings

FORMAT = 3
MARK = b"trained_on"  # every file that holds a card has it
NOT_A_FEELING = "Each class labels a movement of the face. It is no evidence of what someone feels."
_NOTE = "mer"  # the entry of the file's metadata that holds the card
_NAMED = "person "  # starts a mark that could tell a real name, and so is never saved
_KEY = "[0-9a-f]{32}"  # stands for code in a card
# The settings that each format brought in, and what models did before it.
_BEFORE_FORMAT: dict[int, dict[str, Any]] = {
    2: {"head": "shift", "sides": False},
    3: {"edges": False, "mixup": 0, "both_ways": False},
}


class Card(Settings):
    """All that a model's file says about it."""

    format: int = FORMAT
    method: str
    built_in: bool = True
    classes: tuple[str, ...] = Field(min_length=1)
    settings: dict[str, Any]  # every one, so that a later change of defaults cannot alter the model
    preprocessing: dict[str, Any]
    trained_on: str
    sources: tuple[str, ...]
    synthetic: bool
    precomputed: bool  # some training clips were ready-made inputs
    brief: float = 0  # the seconds to which all training clips were cut, as new ones then are
    seed: int
    versions: dict[str, str]


class Model:
    """A fitted method. Get one from `train`, `fold_models` or `load_model`.

    Attributes
    ----------
    method : Method
    classes : tuple of str
        In the order of the network's outputs.
    network : torch.nn.Module
        The trained network, in evaluation mode. For your own method it is your own class.
    held_out : list of Clip
        The clips that a fold's model never saw.
    held_out_inputs : array
        Their inputs. For several inputs it is a record array; `tensors` splits it.
    history : DataFrame
        The training loss and accuracy in each epoch. A loaded model has none.
    card
        What its file says about it.
    """

    def __init__(
        self,
        card: Card,
        method: Method,
        load: Callable[[], Weights],
        seen: Iterable[str],
        fit: Fit | None = None,
    ) -> None:
        self.card, self.method, self.classes = card, method, card.classes
        self._load, self.seen, self._fit = load, Seen(seen), fit
        self._fingerprints: dict[str, Any] = {}  # from its file
        self.held_out = [sample.clip for sample in fit.held_out] if fit else []

    @classmethod
    def of(cls, fit: Fit, dataset: Dataset) -> Model:
        method = fit.stage
        assert isinstance(method, Method)
        crop = f"upright, two pupil distances wide, {CROP_WIDTH}:{CROP_HEIGHT}, without black frames"
        inputs = {
            "inputs": type(method.inputs).__name__,
            **method.inputs.model_dump(mode="json", fallback=repr),
        }
        others = "one subject" if len(fit.people) == 1 else f"{len(fit.people)} subjects"
        card = Card(
            method=method.title,
            built_in=type(method) in METHODS.values() and not method.is_own,
            classes=tuple(fit.classes),
            settings=method.settings(),
            preprocessing={"crop": crop, **inputs},
            trained_on=f"{dataset.title}, less {others}" if fit.held_out else repr(dataset),
            sources=tuple(f"{source.title}: {source}" for source in dataset.sources),
            synthetic=dataset.synthetic,
            precomputed=not dataset.has_frames,
            brief=dataset.brief_seconds if len({clip.brief for clip in dataset}) == 1 else 0,
            seed=fit.seed,
            versions=versions(),
        )
        samples = [*fit.training, *(fit.parent.training if fit.parent else ())]
        seen = fit.seen.union(*(marks_of(sample.clip) for sample in samples))
        return cls(card, method, fit.weights, seen, fit)

    @cached_property
    def weights(self) -> Weights:
        return {name: read_only(array) for name, array in self._load().items()}

    @cached_property
    def predictor(self) -> Predictor:
        # Not `self.weights`, which would keep a second copy of a large network.
        predictor = self._restored()
        for part in predictor.network.modules() if hasattr(predictor, "network") else ():
            part.mer_seen = self.seen
        return predictor

    def _restored(self) -> Any:
        with imported_afresh(OwnCode(self.method).late_imports):
            return self.method.restore(self._load(), len(self.classes))

    @property
    def network(self) -> Any:
        if not hasattr(self.predictor, "network"):
            raise UserError(f"{self.method.title} is not a neural network")
        return self.predictor.network

    @property
    def held_out_inputs(self) -> np.ndarray:
        if not self._fit or not self._fit.held_out:
            raise UserError("only a model from `fold_models` has held-out clips")
        return np.stack([sample.inputs for sample in self._fit.held_out])

    @property
    def history(self) -> pd.DataFrame:
        if not self._fit or (curves := curves_of([self._fit], [self._fit.record()])).empty:
            raise UserError("only a network that was trained here has a history")
        return curves

    def tensors(self, inputs: np.ndarray) -> list[Any]:
        """Return a batch of inputs as the network's arguments."""
        from mer_core.training import arguments

        return arguments(inputs, "cpu")

    def save(self, file: str | Path) -> None:
        """Write the model to a file. Only another model's file is ever replaced."""
        prints = self._fingerprints
        if self._fit and self.method.is_own:
            sample = self._fit.training[0]
            prints = take_fingerprints(self.method.inputs, self._restored(), sample.clip, sample.inputs)
        notes = {
            _NOTE: self.card.model_dump_json(),
            "seen": json.dumps(sorted(mark for mark in self.seen if not mark.startswith(_NAMED))),
            "fingerprints": json.dumps(prints),
        }
        content = store.weights_as_bytes(self.weights, **notes)
        write_atomically(require_ours(Path(file).expanduser(), MARK), content)

    def as_trained(self, clip: Clip) -> Clip:
        """Return the clip cut as the training clips were."""
        if not self.card.brief or clip.brief or clip.footage is None:
            return clip
        return clip.cut_at(clip.movement_start(), self.card.brief)

    def inputs(self, clip: Clip) -> np.ndarray:
        """Return a clip's input to this model."""
        if self.method.oracle and clip.units is None:
            raise UserError("this model reads annotated action units: give them with --units, as in 4+7")
        return self.method.inputs.of(self.as_trained(clip))

    def probabilities(self, inputs: np.ndarray) -> dict[str, float]:
        """Return each class's probability for one clip's input."""
        return dict(zip(self.classes, self.predictor(inputs[None])[0].tolist(), strict=True))

    def predict(self, video: str | Path | np.ndarray | Clip, **options: Any) -> dict[str, float]:
        """Return each class's probability for a video, a folder of frames, uint8 frames or a Clip.

        `options` are fps, cropped, box, onset, offset and units, as in a table of clips.
        """
        if options.get("units") is not None and not self.method.oracle:
            raise UserError("this model reads no annotated action units, so units would have no effect")
        if isinstance(video, Clip) and options:
            raise UserError(f"a Clip is cropped and cut already, so {min(options)} would have no effect")
        return self.probabilities(
            self.inputs(video if isinstance(video, Clip) else open_clip(video, **options))
        )

    def __repr__(self) -> str:
        lines = [
            f"{self.card.method}{' (ours)' if self.method.ours else ''}, trained on {self.card.trained_on}"
        ]
        if self.card.synthetic:
            lines.append("It was trained on synthetic data: its answers say nothing about real faces.")
        if self.card.precomputed:
            lines.append("It was trained on precomputed flow, which may differ from that of a video.")
        if self.method.oracle:
            lines.append("It is an oracle: it reads annotated action units.")
        return "\n".join([*lines, NOT_A_FEELING])


def marks_of(clip: Clip) -> set[str]:
    """Return what shows that a model has seen a clip or its person."""
    marks = {key_of(clip.digest)[:12]}
    if not clip.generated:  # every demo has a subject 01 of its own
        person = key_of(clip.person)[:12]
        marks.add(person if dataset_name(clip.dataset) else _NAMED + person)
    return marks


def likeliest(probabilities: dict[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def in_words(probabilities: dict[str, float]) -> str:
    shares = ", ".join(f"{name} {share:.2f}" for name, share in probabilities.items())
    return f"{likeliest(probabilities)} ({shares})"


def load_model(file: str | Path, method: Method | None = None) -> Model:
    """Read a model's file. This runs no code from the file.

    Parameters
    ----------
    method : Method
        For a model of your own method, that method. The file holds only its weights.
    """
    if not (path := Path(file).expanduser()).is_file():
        raise UserError(f"there is no model file {file}")
    try:
        weights, notes = store.read_weights(path)
        written = json.loads(notes[_NOTE])
        is_newer = written["format"] > FORMAT
    except ValueError, KeyError, TypeError:
        raise UserError(f"{path.name} is not a model written by `mer train`, or it is damaged") from None
    if is_newer:
        raise UserError(
            f"{path.name} has format {written['format']}, from a later mer-core: upgrade to open it"
        )
    card = Card(**written)
    method = _built_in(card, method) if card.built_in else _own(card, method)
    note_loaded(seen := json.loads(notes.get("seen", "[]")))
    model = Model(card, method, lambda: weights, seen)
    try:
        _ = model.predictor
    except RuntimeError, KeyError, TypeError:
        raise UserError(f"the weights in {path.name} do not fit its method's settings") from None
    if prints := json.loads(notes.get("fingerprints", "{}")):
        if not has_same_inputs(prints, method.inputs):
            raise UserError(f"{path.name} was trained on other inputs than {method.title} computes now")
        if not has_same_network(prints, model.predictor):
            raise UserError(
                f"with the weights of {path.name}, {method.title} does not answer as it did when it was "
                "saved: give the method with the code and arguments that it was trained with"
            )
        model._fingerprints = prints
    return model


def _built_in(card: Card, given: Method | None) -> Method:
    if given:
        raise UserError(f"this is a model of the built-in {card.method}, so it takes no method")
    kind = method_named(card.method)
    earlier = {
        name: value
        for number, settings in _BEFORE_FORMAT.items()
        for name, value in settings.items()
        if card.format < number and name in kind.model_fields
    }
    if card.format < 3 and card.settings.get("fusion") == "audf":  # only AUDF-E had equation 16
        earlier["renorm"] = False
    return kind(**earlier, **card.settings)


def _own(card: Card, method: Method | None) -> Method:
    if not method:
        raise UserError(
            f"this is a model of your own method {card.method}, and its file holds no code: "
            "give the method too, with --method FILE.py:NAME or load_model(file, method)"
        )
    # Code is stored as a key that differs between versions of Python, so only plain values are compared.
    given = method.inputs.model_dump(mode="json", fallback=repr)
    saved = {name: value for name, value in card.preprocessing.items() if name != "crop"}
    if _plain_values({"inputs": type(method.inputs).__name__, **given}) != _plain_values(saved):
        raise UserError(f"this model was trained on other inputs than {method.title} sees: {saved}")
    # Plain values come back from the file. The others, such as functions, are the given method's.
    given = method.settings()
    changes = {
        name: value
        for name, value in card.settings.items()
        if value != given.get(name) and is_plain(getattr(method, name, None)) and not _is_key(value)
    }
    if isinstance(method, Custom):
        changes["arguments"] = _arguments(card.settings.get("arguments", {}), method)
    return method.but(**changes)


def _arguments(saved: dict[str, Any], method: Custom) -> dict[str, Any]:
    arguments, defaults = {}, model_arguments(method.model)
    for name, value in saved.items():
        if not _is_key(value):
            was_tuple = isinstance(value, list) and isinstance(defaults.get(name), tuple)
            arguments[name] = tuple(value) if was_tuple else value
        elif name in method.arguments:
            arguments[name] = method.arguments[name]
        else:
            raise UserError(f"this model was trained with an argument {name} that no file can hold: give it")
    return arguments


def _is_key(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_KEY, value))


def _plain_values(settings: dict[str, Any]) -> str:
    return re.sub(f'"{_KEY}"', '""', json.dumps(settings, sort_keys=True))
