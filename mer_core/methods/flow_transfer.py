"""Negative, positive and surprise in micro-expressions, learnt from larger expressions.

Only the pattern of a movement counts, and not its size. docs/methods.md says how it was designed.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from mer_core.clips import Clip
from mer_core.face.alignment import affine_terms, head_motion
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet, Weights
from mer_core.methods.baselines import SvmPredictor, fit_svm
from mer_core.methods.flow_best import blurred, unit_rows
from mer_core.methods.inputs import Flow

_SIDE = 28
_BRIEF_SECONDS = 0.2
_Y, _X = (np.indices((_SIDE, _SIDE)) + 0.5) * 2 / _SIDE - 1  # −1..1 across the crop
# From just above the brows to the chin. PEDFE shows no forehead.
_FACE = np.clip(6.5 - 6 * np.cbrt(abs(_X / 0.85) ** 3 + abs((_Y - 0.075) / 0.875) ** 3), 0, 1)
_LIDS = np.minimum(1, 1.3 * np.exp(-(((abs(_X) - 0.53) / 0.22) ** 2) - ((_Y + 0.36) / 0.13) ** 2))
_UPPER_FACE = 1 / (1 + np.exp(10 * (_Y - 0.05)))


class FaceFlows(Inputs):
    """The flow of a whole clip and that of its first 0.2 s of movement: (2, 2, 28, 28), as u and v.

    Precomputed flow stands for both.
    """

    precomputed_shift: float

    @property
    def needs_frames(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        flow = Flow(size=_SIDE, standardised=False)
        if clip.precomputed is not None:
            up = np.array([[1, 0, 0], [0, 1, -self.precomputed_shift * _SIDE]])
            moved = [
                cv2.warpAffine(each, up, (_SIDE, _SIDE), borderMode=cv2.BORDER_REPLICATE)
                for each in flow(clip)[:2]
            ]
            return np.stack([_on_the_face(np.stack(moved), _FACE)] * 2)
        (first,) = clip.frames(4 * _SIDE, at=[0])
        # Flow on pure black, as around PEDFE's faces, is a guess.
        is_lit = cv2.erode(np.float32(first > min(8, first.max() / 8)), np.ones((5, 5)))  # type: ignore[call-overload]
        face = _FACE * cv2.resize(is_lit, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        brief = clip.cut_at(clip.movement_start(), _BRIEF_SECONDS)
        return np.stack([_on_the_face(flow(each)[:2], face) for each in (clip, brief)])


def _on_the_face(flow: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Take the head's motion out of (2, 28, 28) flow as the face alone shows it, and fade out the rest."""
    terms, shifts, on_face = affine_terms(_SIDE), flow.reshape(2, -1).T, face.ravel() > 0.5
    if on_face.sum() < 2 * _SIDE:
        return np.zeros(flow.shape, np.float32)
    head = head_motion(terms[on_face], shifts[on_face])
    shifts = shifts - terms @ np.linalg.lstsq(terms[on_face], head, rcond=None)[0]
    return (shifts.T.reshape(flow.shape) * face).astype(np.float32)


def _stronger_half(flows: np.ndarray) -> np.ndarray:
    """Damp the upper or the lower face, whichever moves less. A micro-expression seldom uses both."""
    upper, lower = (
        np.square(flows * half).sum(axis=(1, 2, 3), keepdims=True) for half in (_UPPER_FACE, 1 - _UPPER_FACE)
    )
    return flows * (0.15 + 0.85 * np.where(upper > lower, _UPPER_FACE, 1 - _UPPER_FACE))


def _views(flows: np.ndarray) -> list[np.ndarray]:
    """(clips, 2, 28, 28) to two sets of features: the smoothed field, and its energy in four directions."""
    flows = flows * (1 - _LIDS)  # a blink is no expression
    flows = flows / (flows.std(axis=(2, 3), keepdims=True) + 1e-9)  # published flow scales u and v apart
    directions = np.concatenate([flows.clip(min=0), (-flows).clip(min=0)], axis=1)
    return [unit_rows(blurred(flows, 0.8, 2)), unit_rows(np.sqrt(blurred(directions, 0.8, 2)))]


def _kernel(flows: np.ndarray, examples: Sequence[np.ndarray]) -> np.ndarray:
    """Return a radial kernel against the examples' views, which is unchanged when a face is mirrored."""
    from sklearn.metrics.pairwise import rbf_kernel

    mirrored = flows[..., ::-1] * np.array([-1, 1])[:, None, None]
    kernel = np.zeros((len(flows), len(examples[0])))
    for side in (flows, mirrored):
        for new, known in zip(_views(side), examples, strict=True):
            kernel += rbf_kernel(new, known, 1 / (known.var(axis=0).sum() + 1e-9)) / 4
    return kernel


class FlowTransfer(Method):
    """An SVM on flow that learns from PEDFE, and so needs no licensed data.

    It learns each clip three times: whole, brief, and with only its stronger half of the face.

    Parameters
    ----------
    c : float
        Of the SVM.
    precomputed_shift : float
        How much lower the face lies in precomputed flow than in our crop, as a share of the height. The
        default is that of MEGC2019's flow. For flow from `mer inputs`, it is 0.
    """

    name: ClassVar[str] = "flow-transfer"
    ours: ClassVar[bool] = True
    class_of_label: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ["negative", "anger", "contempt", "disgust", "fear", "repression", "sadness"], "negative"
        ),
        **dict.fromkeys(["positive", "happiness"], "positive"),
        "surprise": "surprise",
    }

    c: PositiveFloat = 1
    precomputed_shift: float = Field(default=0.068, ge=-0.5, le=0.5)

    @property
    def inputs(self) -> FaceFlows:
        return self.shared_with(FaceFlows)

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return 1e5 * len(inputs) ** 2

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        whole, brief = training.inputs.swapaxes(0, 1)
        examples = np.concatenate([whole, brief, _stronger_half(whole)], dtype=np.float32)
        svm = fit_svm(_kernel(examples, _views(examples)), np.tile(training.targets, 3), self.c)
        yield self.restore(svm | {"examples": examples}, training.classes)

    def restore(self, weights: Weights, classes: int) -> SvmPredictor:
        examples = _views(weights["examples"])
        return SvmPredictor(lambda inputs: _kernel(inputs[:, 0], examples), weights, classes)
