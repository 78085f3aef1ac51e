"""What a model made of one video, for its owner. These pictures show the face, and are in no report."""

from collections.abc import Callable
from typing import cast

import numpy as np

from mer_core.data.clips import SYNTHETIC, Clip
from mer_core.errors import UserError
from mer_core.inference.model import Model
from mer_core.methods.dual_branch import DualBranch
from mer_core.methods.madfn import Madfn
from mer_core.methods.training import NetworkPredictor, arguments
from mer_core.reporting.figures import Plot, drawing, wrap
from mer_core.reporting.galleries import overlaid
from mer_core.reporting.gradcam import branch_heatmaps, mask_and_heatmaps


def explainer(model: Model) -> Callable[[Clip, np.ndarray, str], Plot]:
    if not isinstance(method := model.method, DualBranch | Madfn):
        raise UserError(f"--pictures needs a dual-branch or madfn model, and this one is {method.name}")
    network = cast(NetworkPredictor, model.predictor).network

    def explain(clip: Clip, inputs: np.ndarray, answer: str) -> Plot:
        batch = network, [clip], arguments(inputs[None], "cpu")
        if isinstance(method, DualBranch):
            names = [f"Grad-CAM, α {alphas[0]:g} to {alphas[-1]:g}" for alphas in method.alphas_by_branch]
            levels = [(f"α = {alpha:g}", image) for alpha, image in zip(method.alphas, inputs, strict=True)]
            pictures = overlaid(branch_heatmaps(*batch)[clip], masks=0)
        else:
            names, levels = ["mask", "Grad-CAM", "without mask"], []
            pictures = overlaid(mask_and_heatmaps(*batch)[clip], masks=1)
        panels = [*levels, *zip(["face", *names], pictures, strict=True)]
        rows = -(-len(panels) // 4)
        with drawing("The model's input and Grad-CAM", 8, 0.7 + 2.2 * rows) as plot:
            trained = f"{method.name}, trained on {model.card.trained_on.partition(':')[0]}"
            plot.figure.suptitle(
                f"{wrap(answer, 90)}\n{wrap(trained + SYNTHETIC * model.card.synthetic, 90)}"
            )
            for at, (name, image) in enumerate(panels, 1):
                axes = plot.figure.add_subplot(rows, 4, at, title=name, xticks=[], yticks=[], frame_on=False)
                axes.imshow(image, cmap="magma", vmin=0, vmax=1)
        return plot

    return explain
