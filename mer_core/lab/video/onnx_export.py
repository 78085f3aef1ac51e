"""The dual-branch network as ONNX, with its model's card as metadata."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from mer_core.errors import UserError
from mer_core.lab import optional_library
from mer_core.lab.files import require_ours, write_atomically
from mer_core.lab.video.model import MARK, Model
from mer_core.methods.dual_branch import Branched


class _Probabilities(torch.nn.Module):
    def __init__(self, predictor: Any) -> None:
        super().__init__()
        self.network, self.predictor = predictor.network, predictor

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.predictor.probabilities(images)


def export_onnx(model: Model, file: Path) -> None:
    """Write a graph from `images`, (clips, 8, size, size) in 0..1, to `probabilities`, (clips, classes)."""
    if not isinstance(method := model.method, Branched):
        raise UserError(
            f"only dual-branch and directed models can be exported, and this one is {method.name}"
        )
    require_ours(file, MARK)
    onnx = optional_library("onnx", extra="onnx")
    optional_library("onnxscript", extra="onnx")  # for torch's exporter
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Probabilities(model.predictor).eval(),
            (torch.zeros(2, len(method.channel_names), method.size, method.size),),
            input_names=["images"],
            output_names=["probabilities"],
            dynamic_shapes=({0: torch.export.Dim("clips")},),
            dynamo=True,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    for part in [proto.graph, *proto.graph.node]:
        part.ClearField("metadata_props")  # stack traces, with local paths
    proto.doc_string = repr(model)
    onnx.helper.set_model_props(proto, {"mer": model.card.model_dump_json()})
    write_atomically(require_ours(file, MARK), proto.SerializeToString())
