"""An SVM on flow whose kernel knows some facts about faces. Inner folds choose among the candidates."""

from collections.abc import Iterator, Sequence
from itertools import compress, product
from typing import ClassVar

import numpy as np

from mer_core.methods.base import Predictor, TrainingSet, Weights
from mer_core.methods.baselines import OnFlow, SvmPredictor, fit_svm, inner_uf1

_VIEWS = ("field", "directions", "halves")
# The views of a clip whose kernels are averaged, and the SVM's C. The broadest comes first and wins ties.
CANDIDATES = tuple(product([_VIEWS, *((view,) for view in _VIEWS)], [1.0, 0.3]))
_INNER_FOLDS = 10


def blurred(x: np.ndarray, sigma: float, step: int) -> np.ndarray:
    """Smoothing forgives small shifts between faces, and leaves fewer places worth keeping."""
    from scipy.ndimage import gaussian_filter

    smooth = gaussian_filter(x, sigma, mode="constant", axes=(2, 3))
    return smooth.reshape(*x.shape[:2], -1, step, x.shape[3] // step, step).mean(axis=(3, 5))


def unit_rows(x: np.ndarray) -> np.ndarray:
    flat = x.reshape(len(x), -1)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9)


def views(flow: np.ndarray) -> dict[str, list[np.ndarray]]:
    """(clips, 3, 28, 28) to each view's feature sets, (clips, features) each."""
    motion = flow - np.median(flow, axis=(2, 3), keepdims=True)  # most of a face is at rest
    rim = np.minimum(1, np.minimum(np.arange(1, 29), np.arange(28, 0, -1)) / 4)
    motion = motion * np.outer(rim, rim)  # hair, jaw and background are not expression
    angles = np.arange(8) * np.pi / 4
    along = np.einsum("nchw,cd->ndhw", motion[:, :2], np.stack([np.cos(angles), np.sin(angles)])).clip(min=0)
    # Opposite movements close together cancel in a smoothed field, but not once they are split by direction.
    directions = np.sqrt(blurred(np.concatenate([along, motion[:, 2:].clip(min=0)], axis=1) ** 2, 1, 4))
    field = blurred(motion, 0.8, 2)
    return {
        "field": [unit_rows(field)],
        "directions": [unit_rows(directions)],
        # Brows and mouth act independently, so clips may match in one and not in the other.
        "halves": np.split(unit_rows(field.swapaxes(1, 2)), 2, axis=1),
    }


def _mirrored(flow: np.ndarray) -> np.ndarray:
    return flow[..., ::-1] * np.array([-1, 1, 1])[:, None, None]


class _Kernels:
    """Radial kernels against the training clips, unchanged when a face is mirrored."""

    def __init__(self, training: np.ndarray) -> None:
        self._training = views(training)

    def __call__(self, flow: np.ndarray) -> dict[str, np.ndarray]:
        from sklearn.metrics import pairwise

        rbf_kernel = pairwise.rbf_kernel
        sides = [views(flow), views(_mirrored(flow))]
        return {
            view: np.mean(
                [
                    rbf_kernel(side[view][at], part, 1 / (part.var(axis=0).sum() + 1e-9))
                    for at, part in enumerate(parts)
                    for side in sides
                ],
                axis=0,
            )
            for view, parts in self._training.items()
        }


def _blend(by_view: dict[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    return np.mean([by_view[name] for name in names], axis=0)


class FlowBest(OnFlow):
    """An SVM on flow whose kernel ignores mirroring. Inner folds choose its view of the flow, and C.

    Parameters
    ----------
    head : "affine" or "shift"
        As in `Flow`.
    """

    name: ClassVar[str] = "flow-best"
    ours: ClassVar[bool] = True

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return 5e5 * len(inputs) ** 2

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        among_training = _Kernels(training.inputs)(training.inputs)

        def merit(candidate: tuple[Sequence[str], float]) -> float:
            return inner_uf1(_blend(among_training, candidate[0]), training, candidate[1], _INNER_FOLDS)

        names, c = max(CANDIDATES, key=merit)
        svm = fit_svm(_blend(among_training, names), training.targets, c)
        arrays = svm | {"examples": training.inputs, "views": np.isin(_VIEWS, names)}
        predictor = self.restore(arrays, training.classes)
        predictor.chosen = f"views={'+'.join(names)}, c={c:g}"
        yield predictor

    def restore(self, weights: Weights, classes: int) -> SvmPredictor:
        kernels, names = _Kernels(weights["examples"]), list(compress(_VIEWS, weights["views"]))
        return SvmPredictor(lambda flow: _blend(kernels(flow), names), weights, classes)
