"""The field's usual baselines, and a plain SVM on flow that is hard to beat."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from mer_core.data.clips import Clip
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet, Weights
from mer_core.methods.clip_inputs import Flow, Resampled
from mer_core.methods.learners import NetworkMethod
from mer_core.methods.svm import SvmPredictor, fit_svm
from mer_core.motion.descriptors import bi_woof, lbp_top

if TYPE_CHECKING:
    from torch import nn


class _Svm(Method):
    """A class-balanced SVM with a radial kernel."""

    storable: ClassVar[bool] = True

    c: PositiveFloat = 1

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        svm = fit_svm(_radial_kernel(training.inputs, training.inputs), training.targets, self.c)
        yield self.restore(svm | {"examples": training.inputs}, training.classes)

    def restore(self, weights: Weights, classes: int) -> Predictor:
        return SvmPredictor(lambda inputs: _radial_kernel(inputs, weights["examples"]), weights, classes)


def _radial_kernel(inputs: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """As wide as scikit-learn's default."""
    from sklearn.metrics.pairwise import rbf_kernel

    new, known = (each.reshape(len(each), -1).astype(float) for each in (inputs, examples))
    return rbf_kernel(new, known, 1 / (known.shape[1] * known.var() or 1))


class _LbpInputs(Inputs):
    blocks: int

    def __call__(self, clip: Clip) -> np.ndarray:
        return np.sqrt(lbp_top(Resampled(size=112, length=10)(clip)[0], self.blocks), dtype=np.float32)


class LbpTop(_Svm):
    name: ClassVar[str] = "lbp-top"

    blocks: int = Field(default=5, ge=1, le=28)  # a side

    @property
    def inputs(self) -> Inputs:
        return _LbpInputs(blocks=self.blocks)


class _WoofInputs(Inputs):
    needs_frames: ClassVar[bool] = False

    blocks: int

    def __call__(self, clip: Clip) -> np.ndarray:
        field = Flow(size=60, standardised=False)(clip)
        field[:2] -= np.median(
            field[:2], axis=(1, 2), keepdims=True
        )  # precomputed flow need not be 0 at rest
        histograms = bi_woof(field, self.blocks, directions=8).clip(min=0)
        return np.sqrt(histograms / (histograms.sum() + 1e-12), dtype=np.float32)


class BiWoof(_Svm):
    name: ClassVar[str] = "bi-woof"

    blocks: int = Field(default=5, ge=1, le=28)

    @property
    def inputs(self) -> Inputs:
        return _WoofInputs(blocks=self.blocks)


class FlowSvm(_Svm):
    name: ClassVar[str] = "flow-svm"

    @property
    def inputs(self) -> Inputs:
        return Flow()


class Ststnet(NetworkMethod):
    name: ClassVar[str] = "ststnet"
    storable: ClassVar[bool] = True
    stackable: ClassVar[bool] = True

    @property
    def inputs(self) -> Inputs:
        return Flow()

    def network(self, classes: int) -> "nn.Module":
        from mer_core.models.flow_networks import StstNet

        return StstNet(classes)


class OffApexnet(Ststnet):
    name: ClassVar[str] = "off-apexnet"

    epochs: PositiveInt = 20
    learning_rate: PositiveFloat = 3e-4

    def network(self, classes: int) -> "nn.Module":
        from mer_core.models.flow_networks import OffApexNet

        return OffApexNet(classes)
