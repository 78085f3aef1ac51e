"""The one boundary of slow imports: each module named here is imported when it is first used.

torch and scikit-learn take seconds to import. `mer --help`, `mer check` and a notebook whose results are
already stored need neither. Write `deferred.torch.zeros(3)`; no function of ours holds an import.
"""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mer_core.errors import UserError

if TYPE_CHECKING:  # these lines are also the table that `__getattr__` reads
    import distributed as distributed
    import huggingface_hub as huggingface_hub
    import llvmlite.binding as llvm
    import onnx as onnx
    import onnxscript as onnxscript
    import openpyxl as openpyxl
    import scipy.ndimage as ndimage
    import scipy.special as special
    import sklearn.base as sklearn_base
    import sklearn.dummy as dummy
    import sklearn.linear_model as linear_model
    import sklearn.metrics as sklearn_metrics
    import sklearn.model_selection as model_selection
    import sklearn.svm as svm
    import timm as timm
    import torch as torch
    import tqdm.notebook as notebook_bars

    import mer_core.fast.accumulation as fast_accumulation
    import mer_core.fast.layers as fast_layers
    import mer_core.fast.stacking as stacking
    import mer_core.methods.pretraining_loop as pretraining_loop
    import mer_core.methods.training as training
    import mer_core.models.autoencoder as autoencoder
    import mer_core.models.dual_branch as dual_branch
    import mer_core.models.encoder as encoder
    import mer_core.models.flow_networks as flow_networks
    import mer_core.models.madfn as madfn
    import mer_core.report.display as display

_SOURCE = Path(__file__).read_text(encoding="utf-8")
MODULES = {name: module for module, name in re.findall(r"^    import (\S+) as (\w+)$", _SOURCE, re.MULTILINE)}
_EXTRAS = {"distributed": "cluster", "onnx": "onnx", "onnxscript": "onnx"}


def __getattr__(name: str) -> ModuleType:
    if name not in MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    try:
        globals()[name] = module = import_module(MODULES[name])
    except ModuleNotFoundError as error:
        if name not in _EXTRAS:
            raise
        install = f'pip install ".[{_EXTRAS[name]}]"'
        raise UserError(f"this needs {error.name}: in the checkout, run {install}") from None
    return module


class Module:
    """A stand-in for a module of ours that itself uses this one. It is imported when it is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)
