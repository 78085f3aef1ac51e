"""What a model made of one video, for its owner. These pictures show the face, and are in no report."""

from pathlib import Path

import numpy as np

from mer_core.data.clips import Clip
from mer_core.errors import UserError
from mer_core.files import require_ours, write_atomically
from mer_core.methods.dual_branch import Branched
from mer_core.methods.madfn import Madfn
from mer_core.report.display import saved
from mer_core.report.faces import GalleryRow
from mer_core.report.galleries import overlaid, plot_gallery
from mer_core.report.gradcam import explain
from mer_core.video.model import Model, in_words

_MARK = "mer predict"


def require_explainable(model: Model) -> None:
    if not isinstance(model.method, Branched | Madfn):
        raise UserError(
            f"--pictures needs a dual-branch, directed or madfn model, unlike {model.method.title}"
        )


def write_explanation(model: Model, clip: Clip, inputs: np.ndarray, file: Path) -> None:
    """Draw the model's input, and Grad-CAM for its answer."""
    (maps,) = explain(model, [clip], inputs[None])
    if isinstance(method := model.method, Branched):
        names = [*method.channel_names, "face", *method.branch_names]
        images = [*inputs, *overlaid(maps, masks=0)]
    else:
        names, images = ["face", "mask", "Grad-CAM", "without mask"], list(overlaid(maps, masks=1))
    title = f"{in_words(model.probabilities(inputs))}, by {method.title}"
    if model.card.synthetic:
        title += ", trained on synthetic data"
    (figure,) = plot_gallery({title: [GalleryRow("", "", images)]}, names, "magma")
    write_atomically(require_ours(file, _MARK.encode()), saved(figure, "png", metadata={"Software": _MARK}))
