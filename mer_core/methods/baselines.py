"""The field's usual baselines, and a plain SVM on flow that is hard to beat."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from mer_core import deferred
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet, Weights
from mer_core.methods.inputs import Flow, FlowHistograms, HeadSettings, LbpHistograms
from mer_core.methods.networks import NetworkMethod
from mer_core.methods.svm import SvmPredictor, fit_svm, inner_uf1, radial_kernel

_C_CANDIDATES = (1.0, 10.0, 100.0)


class _Svm(Method):
    """A class-balanced SVM with a radial kernel."""

    c: PositiveFloat | Literal["inner"] = 1  # "inner" lets folds of the training subjects choose it

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        kernel, c = radial_kernel(training.inputs, training.inputs), self.c
        if c == "inner":
            c = max(_C_CANDIDATES, key=lambda candidate: inner_uf1(kernel, training, candidate, folds=5))
        svm = fit_svm(kernel, training.targets, c)
        predictor = self.restore(svm | {"examples": training.inputs}, training.classes)
        predictor.chosen = f"c={c:g}" if self.c == "inner" else ""
        yield predictor

    def restore(self, weights: Weights, classes: int) -> SvmPredictor:
        return SvmPredictor(lambda inputs: radial_kernel(inputs, weights["examples"]), weights, classes)


class LbpTop(_Svm):
    """Local binary patterns on three planes of a clip, and an SVM.

    Parameters
    ----------
    blocks : int
        The face is split into blocks × blocks histograms.
    c : float or "inner"
    """

    name: ClassVar[str] = "lbp-top"

    c: PositiveFloat | Literal["inner"] = "inner"
    blocks: int = Field(default=5, ge=1, le=28)

    @property
    def inputs(self) -> Inputs:
        return LbpHistograms(blocks=self.blocks)


class BiWoof(HeadSettings, _Svm):
    """Histograms of flow directions, weighted by magnitude and strain, and an SVM.

    Parameters
    ----------
    blocks : int
    c : float or "inner"
    """

    name: ClassVar[str] = "bi-woof"

    blocks: int = Field(default=5, ge=1, le=28)

    @property
    def inputs(self) -> Inputs:
        return self.shared_with(FlowHistograms)


class FlowSvm(HeadSettings, _Svm):
    """A class-balanced SVM on 28 × 28 optical flow.

    Parameters
    ----------
    c : float or "inner"
    """

    name: ClassVar[str] = "flow-svm"

    @property
    def inputs(self) -> Inputs:
        return Flow(head=self.head)


class Ststnet(HeadSettings, NetworkMethod):
    """STSTNet: sixteen filters on 28 × 28 flow and strain.

    Parameters
    ----------
    epochs, batch_size, learning_rate, balanced
        As in `NetworkMethod`.
    """

    name: ClassVar[str] = "ststnet"
    has_quick_layers: ClassVar[bool] = True

    @property
    def stackable(self) -> bool:
        return True

    @property
    def inputs(self) -> Inputs:
        return Flow(head=self.head)

    def network(self, classes: int) -> Any:
        return deferred.flow_networks.StstNet(classes)


class OffApexnet(Ststnet):
    """OFF-ApexNet: a convolutional stream each for horizontal and vertical flow.

    Parameters
    ----------
    epochs, batch_size, learning_rate, balanced
        As in `NetworkMethod`.
    """

    name: ClassVar[str] = "off-apexnet"

    epochs: PositiveInt = 20
    learning_rate: PositiveFloat = 3e-4

    def network(self, classes: int) -> Any:
        return deferred.flow_networks.OffApexNet(classes)

    def flops(self, inputs: Any) -> float:
        return 4 * super().flops(inputs)
