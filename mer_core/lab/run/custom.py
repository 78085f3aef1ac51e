"""Your own network, scikit-learn estimator or function of a clip, as a method and its input."""

import inspect
import json
import pickle
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, field_serializer, field_validator, model_validator

from mer_core.clips import Clip
from mer_core.errors import UserError, unknown
from mer_core.lab.run.own_code import Seen, is_plain, own_key
from mer_core.lab.run.store import read_weights
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet, Weights
from mer_core.methods.inputs import Flow, record
from mer_core.methods.networks import NetworkMethod

if TYPE_CHECKING:
    from torch import Tensor, nn, optim


class Function(Inputs):
    function: Callable

    @field_serializer("function")
    def _by_content(self, function: Callable) -> str:
        return own_key(function)

    @property
    def needs_frames(self) -> bool:
        return False  # it may read `clip.precomputed`

    def __call__(self, clip: Clip) -> np.ndarray:
        array = np.asarray(self.function(clip))
        if array.dtype.kind not in "buif" or not array.size or not np.isfinite(array).all():
            name = getattr(self.function, "__name__", "the function")
            raise UserError(f"{name} must return an array of finite numbers")
        return np.atleast_1d(array).astype(np.float32)


class Stored(Function):
    """A slow function of a clip, whose arrays are stored as those of our own inputs are.

    You promise that they depend only on the function's code and values, and on the clip's frames, rate, apex
    and subject. So it must not read other files, or the clip's path.

    Parameters
    ----------
    function : function
        From a Clip to an array.
    """

    def __init__(self, /, function: Callable) -> None:
        super().__init__(function=function)


class Several(Inputs):
    parts: tuple[Inputs, ...]

    @field_serializer("parts")
    def _by_settings(self, parts: tuple[Inputs, ...]) -> list[Any]:
        return [[own_key(type(part)), part.model_dump(mode="json")] for part in parts]

    @property
    def needs_frames(self) -> bool:
        return any(part.needs_frames for part in self.parts)

    @property
    def reads_annotated_units(self) -> bool:
        return any(part.reads_annotated_units for part in self.parts)

    def __call__(self, clip: Clip) -> np.ndarray:
        return joined([part(clip) for part in self.parts])


def is_stored(inputs: Inputs) -> bool:
    """A user's code may read anything, so its arrays are computed afresh in every run."""
    return isinstance(inputs, Stored) or type(inputs).__module__.startswith("mer_core.methods.")


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return record({f"input{number}": array for number, array in enumerate(arrays)})


def as_inputs(sees: Any) -> Inputs:
    if isinstance(sees, list | tuple) and sees:
        return Several(parts=tuple(map(as_inputs, sees))) if len(sees) > 1 else as_inputs(sees[0])
    if isinstance(sees, type) and issubclass(sees, Inputs):
        return sees()
    if isinstance(sees, Inputs):
        return sees
    if not callable(sees):
        raise ValueError("give an input such as Flow(), a function of a clip, or a list of them")
    return Function(function=sees)


_REPLACES = [
    ("step", "loss"),
    ("step", "balanced"),
    ("loss", "balanced"),
    ("optimiser", "learning_rate"),
    ("step", "extra_targets"),
]


@dataclass(frozen=True, repr=False)
class Start:
    """Trained weights, read once, so that a method is keyed on their content."""

    weights: Weights
    seen: Seen

    @classmethod
    def of(cls, source: Any) -> Start:
        import torch

        if hasattr(source, "card"):  # a Model
            return cls(dict(source.weights), source.seen)
        if isinstance(source, str | Path):
            if not (file := Path(source).expanduser()).is_file():
                raise ValueError(f"{source} does not exist")
            try:
                if file.suffix.lower() not in (".pt", ".pth"):
                    weights, notes = read_weights(file)
                    return cls(weights, Seen(json.loads(notes.get("seen", "[]"))))
                source = torch.load(file, "cpu", weights_only=True)  # which runs no code from the file
            except ValueError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError:
                raise ValueError(
                    f"{file.name} is not a model, a safetensors file or a .pt of tensors"
                ) from None
        if not isinstance(source, Mapping) or not source or not all(map(torch.is_tensor, source.values())):
            raise ValueError("give a Model, the file of a model or a checkpoint, or a network's state_dict()")
        return cls({name: tensor.detach().cpu().numpy().copy() for name, tensor in source.items()}, Seen())

    def load_into(self, network: nn.Module, classes: int) -> None:
        """Every tensor must fit, except that an output layer for other classes starts anew."""
        from mer_core.training import as_tensors

        own, given = network.state_dict(), as_tensors(self.weights)
        misfits = [name for name in own if name not in given or given[name].shape != own[name].shape]
        outputs = [name for name in misfits if own[name].shape[:1] == (classes,)]
        if len({name.rpartition(".")[0] for name in outputs}) > 1:  # an output is one layer
            outputs = []
        if strangers := [
            name for name in [*misfits, *sorted(given.keys() - own.keys())] if name not in outputs
        ]:
            raise UserError(f"start_from does not fit the network in {', '.join(strangers[:5])}")
        network.load_state_dict(given | {name: own[name] for name in outputs})


class Custom(NetworkMethod):
    """Your own network or scikit-learn estimator, with the same folds, store and statistics as ours.

    Parameters
    ----------
    model : class, function or estimator
        It makes an `nn.Module` from the number of classes, or it is a scikit-learn estimator.
    sees : input, function of a Clip, or a list of them
        The network gets one argument for each. An estimator gets them flattened and joined.
    name : str
        What its rows are called. By default, the model's name.
    epochs, batch_size, learning_rate, balanced
        As in `NetworkMethod`.
    schedule : function
        From the share of the training that is done, 0 to 1, to a factor on the learning rate.
    augment : function
        From a training batch's inputs to new ones.
    loss : function
        From logits and targets to the loss.
    step : function
        From the network, the list of a batch's inputs and its targets to the loss. It replaces `loss`.
    optimiser : function
        From the parameters to a torch optimiser.
    start_from : Model, path or state_dict
        The weights from which each fold starts.
    extra_targets : function
        From a training Clip, with its action units and columns, to an array or None. The network then
        returns its logits and an output for that array. No prediction ever sees it.
    extra_loss : function
        From that output and those targets to a loss, which is added. By default, binary cross-entropy.
    **arguments
        Any other name goes to the model, here and in `but`.
    """

    model: Any
    sees: Inputs = Flow()
    row_name: str = Field(default="", exclude=True)
    arguments: dict[str, Any] = Field(default_factory=dict)
    schedule: Callable | None = None
    augment: Callable | None = None
    loss: Callable | None = None
    step: Callable | None = None
    optimiser: Callable | None = None
    start_from: Any = None
    extra_targets: Callable | None = None
    extra_loss: Callable | None = None

    def __init__(self, /, **values: Any) -> None:
        if "name" in values:
            values["row_name"] = values.pop("name")
        fields, accepted = type(self).model_fields, model_arguments(values.get("model"))
        # An estimator has no use for our settings of training, and may have its own by the same names.
        takes_first = accepted.keys() - {"model"} if hasattr(values.get("model"), "get_params") else set()
        given = {name: values.pop(name) for name in list(values) if name not in fields or name in takes_first}
        arguments = values.get("arguments", {}) | given
        if "**" not in accepted and (strangers := sorted(arguments.keys() - accepted.keys())):
            known = {*fields, *accepted} - {"row_name", "arguments"}
            raise UserError("; ".join(unknown("setting", name, known) for name in strangers))
        super().__init__(**values | {"arguments": arguments})

    @field_validator("model")
    @classmethod
    def _can_be_made_afresh(cls, model: Any) -> Any:
        if hasattr(model, "state_dict") and not isinstance(model, type):
            raise ValueError(
                "give the network's class, or a function of the number of classes: each fold needs a new one"
            )
        if isinstance(model, type) and hasattr(model, "get_params"):
            return model()
        if not callable(model) and not hasattr(model, "get_params"):
            raise ValueError("give a scikit-learn estimator, or the class of an nn.Module")
        return model

    @field_validator("start_from")
    @classmethod
    def _as_weights(cls, source: Any) -> Start | None:
        return source if isinstance(source, Start | None) else Start.of(source)

    @field_validator("sees", mode="before")
    @classmethod
    def _one_input(cls, sees: Any) -> Inputs:
        return as_inputs(sees)

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        if self._is_estimator and (unused := sorted(given - {"model", "sees", "row_name", "arguments"})):
            raise ValueError(f"{unused[0]} is for networks, and this model is a scikit-learn estimator")
        for part, replaced in _REPLACES:
            if {part, replaced} <= given:
                raise ValueError(f"give {part} or {replaced}, not both: your own {part} takes its place")
        if self.extra_loss and not self.extra_targets:
            raise ValueError("extra_loss needs extra_targets")
        return self

    @field_serializer(
        "model",
        "schedule",
        "augment",
        "loss",
        "step",
        "optimiser",
        "start_from",
        "extra_targets",
        "extra_loss",
    )
    def _by_content(self, thing: Any) -> str | None:
        return None if thing is None else own_key(thing)

    @field_serializer("arguments")
    def _by_value(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: each if is_plain(each) else own_key(each) for name, each in arguments.items()}

    @field_serializer("sees")
    def _by_settings(self, sees: Inputs) -> list[Any]:
        return [type(sees).__name__, sees.model_dump(mode="json")]

    @property
    def title(self) -> str:
        own = getattr(self.model, "__name__", type(self.model).__name__).strip("<>")
        return self.row_name or (own if type(self) is Custom else type(self).__name__)

    @property
    def is_own(self) -> bool:
        return True

    @property
    def inputs(self) -> Inputs:
        return self.sees

    @property
    def _is_estimator(self) -> bool:
        return hasattr(self.model, "get_params")

    @property
    def storable(self) -> bool:
        return not self._is_estimator

    @property
    def uses_device(self) -> bool:
        return not self._is_estimator

    @property
    def rounds(self) -> int:
        return 1 if self._is_estimator else self.epochs

    def network(self, classes: int) -> nn.Module:
        return self.model(classes, **self.arguments)

    def starting_network(self, training: TrainingSet) -> nn.Module:
        from mer_core.training import arguments

        network = self.network(training.classes)
        if self.start_from:
            network.eval()(*arguments(training.inputs[:1], "cpu"))  # lazy layers take their sizes
            self.start_from.load_into(network, training.classes)
        return network

    def make_optimiser(self, network: nn.Module) -> optim.Optimizer:
        return self.optimiser(network.parameters()) if self.optimiser else super().make_optimiser(network)

    def rate_factor(self, epochs_done: float) -> float:
        return float(self.schedule(epochs_done / self.epochs)) if self.schedule else 1

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        from torch.nn import functional as F

        if self.extra_targets:
            *inputs, extra_targets = inputs
        if self.augment:
            augmented = self.augment(*inputs)
            inputs = list(augmented) if isinstance(augmented, list | tuple) else [augmented]
        if self.step:
            return self.step(network, inputs, targets)
        output = network(*inputs)
        if self.extra_targets and not (isinstance(output, tuple) and len(output) == 2):
            raise UserError("with extra_targets, the network must return its logits and one more output")
        logits = output[0] if self.extra_targets else output
        loss = self.loss(logits, targets) if self.loss else F.cross_entropy(logits, targets, class_weights)
        if self.extra_targets and (known := ~extra_targets.flatten(1).isnan().any(1)).any():
            extra_loss = self.extra_loss or F.binary_cross_entropy_with_logits
            loss = loss + extra_loss(output[1][known], extra_targets[known])
        return loss

    def extra_targets_of(self, clips: Sequence[Clip]) -> np.ndarray:
        """Return (clips, ...), with NaN for each clip that has none."""
        assert self.extra_targets
        given = [self.extra_targets(clip) for clip in clips]
        known = {at: np.array(each, ndmin=1) for at, each in enumerate(given) if each is not None}
        if not known:
            raise UserError("extra_targets gives None for every clip, and so would have no effect")
        shapes = {each.shape for each in known.values()}
        if len(shapes) > 1 or not all(
            each.dtype.kind in "buif" and np.isfinite(each).all() for each in known.values()
        ):
            raise UserError("extra_targets must give finite numbers of one shape, or None")
        if not self.extra_loss and any(((each < 0) | (each > 1)).any() for each in known.values()):
            raise UserError("extra_targets outside 0..1 need an extra_loss, such as torch's mse_loss")
        missing = np.full(shapes.pop(), np.nan, np.float32)
        return np.stack([known.get(at, missing) for at in range(len(clips))]).astype(np.float32)

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        if self._is_estimator:
            return iter([_fit_estimator(self.model, self.arguments, training)])
        return super().fit(training, device)


def model_arguments(model: Any) -> dict[str, Any]:
    """Return the names that a model takes besides the number of classes. "**" stands for any name."""
    if hasattr(model, "get_params"):
        return (model() if isinstance(model, type) else model).get_params()
    try:
        parameters = list(inspect.signature(model).parameters.values())[1:]
    except TypeError, ValueError:
        return {}
    return {"**" if each.kind is each.VAR_KEYWORD else each.name: each.default for each in parameters}


def _flattened(inputs: np.ndarray) -> np.ndarray:
    fields = [inputs[name] for name in inputs.dtype.names] if inputs.dtype.names else [inputs]
    return np.hstack([field.reshape(len(inputs), -1) for field in fields])


def _fit_estimator(estimator: Any, arguments: dict[str, Any], training: TrainingSet) -> Predictor:
    """Fit a fresh copy, seeded wherever it is not."""
    from scipy.special import softmax
    from sklearn.base import clone
    from sklearn.dummy import DummyClassifier

    fresh = clone(estimator).set_params(**arguments)
    if training.classes == 1:
        fresh = DummyClassifier()
    for name, value in fresh.get_params().items():
        if name.endswith("random_state") and value is None:
            fresh.set_params(**{name: training.seed % 2**32})
        if name.endswith("decision_function_shape"):  # a margin for each class; its `predict` is the same
            fresh.set_params(**{name: "ovr"})
    fresh.fit(_flattened(training.inputs), training.targets)

    def probabilities(inputs: np.ndarray) -> np.ndarray:
        features = _flattened(inputs)
        decisions = fresh.predict(features)
        certain = np.eye(training.classes)[decisions]
        if hasattr(fresh, "predict_proba"):
            shares = fresh.predict_proba(features)
        elif hasattr(fresh, "decision_function"):  # the margins' softmax stands in for probabilities
            margins = fresh.decision_function(features)
            shares = softmax(margins if margins.ndim == 2 else np.outer(margins, [0, 1]), 1)
        else:
            return certain
        # Its own decision counts, which a threshold or a vote may set against its likeliest class.
        return np.where((shares.argmax(axis=1) == decisions)[:, None], shares, certain)

    return probabilities


def method_from_file(choice: str) -> Method:
    """Run a file, and return the method that `my.py:name` names: a method, an estimator or a class."""
    path, _, name = choice.rpartition(":")
    if not (file := Path(path)).is_file():
        raise UserError(f"{path} does not exist")
    sys.path.append(str(file.absolute().parent))  # for the modules beside it
    names = runpy.run_path(str(file), run_name="user_method")
    if name not in names:
        raise UserError(unknown(f"name in {file.name}", name, [key for key in names if key[0] != "_"]))
    found = names[name]
    if isinstance(found, type) and issubclass(found, Method):
        return found()
    if not isinstance(found, Method):
        return Custom(model=found, name=name)
    return found.but(name=name) if isinstance(found, Custom) and not found.row_name else found
