"""The dual-branch network as ONNX, with its model's card as metadata."""

import logging
import warnings
from pathlib import Path
from typing import cast

import torch

from mer_core.errors import UserError, requiring
from mer_core.evaluation.store import write_atomically
from mer_core.inference.model import Model
from mer_core.methods.dual_branch import DualBranch
from mer_core.methods.training import NetworkPredictor
from mer_core.models.fused import unfused

with requiring("onnx"):
    import onnx
    import onnxscript  # noqa: F401  (torch's exporter needs it)


def export_onnx(model: Model, file: Path) -> None:
    """From `images`, (clips, levels, size, size) float32 in 0..1, to `probabilities`, (clips, classes)."""
    if not isinstance(method := model.method, DualBranch):
        raise UserError(f"only dual-branch models can be exported, and this one is {method.name}")
    network = unfused(cast(NetworkPredictor, method.restore(model.weights, len(model.card.classes))).network)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            torch.nn.Sequential(network, torch.nn.Softmax(dim=1)).eval(),
            (torch.zeros(2, len(method.alphas), method.size, method.size),),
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
    write_atomically(file, proto.SerializeToString())
