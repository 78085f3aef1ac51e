"""Grad-CAM: the places in an input that speak for a network's answer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import matplotlib.pyplot as plt
import numpy as np
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab.files import require_ours, write_atomically
from mer_core.lab.report.faces import GalleryRow
from mer_core.lab.report.figures import overlaid, plot_gallery, saved
from mer_core.lab.video.model import Model, in_words
from mer_core.methods.dual_branch import Branched
from mer_core.methods.madfn import Madfn
from mer_core.models.dual_branch import DualBranchNetwork
from mer_core.models.madfn import MadfnNetwork
from mer_core.models.masked_vit import kept_pixels
from mer_core.training import arguments

_SIZE = 112
_BATCH = 8


def grad_cam(models: Iterable[Model]) -> tuple[dict[Clip, np.ndarray], dict[Clip, str]]:
    """Explain each held-out clip through the model of the fold that never saw its subject.

    Parameters
    ----------
    models : list of Model
        From `fold_models`, of dual-branch, directed or MADFN.

    Returns
    -------
    pictures : dict
        For each clip, its grey face and then its maps: (1 + maps, 112, 112) in 0..1. A branched network has
        a map for each branch. MADFN has its mask, Grad-CAM under that mask, and Grad-CAM without it.
    predicted : dict
        For each clip, the class that the maps are about.
    """
    pictures: dict[Clip, np.ndarray] = {}
    predicted: dict[Clip, str] = {}
    for model in models:
        all_inputs = model.held_out_inputs
        for start in range(0, len(model.held_out), _BATCH):
            clips, inputs = model.held_out[start : start + _BATCH], all_inputs[start : start + _BATCH]
            pictures |= dict(zip(clips, explain(model, clips, inputs), strict=True))
            answers = model.predictor(inputs).argmax(axis=1)
            predicted |= {clip: model.classes[at] for clip, at in zip(clips, answers, strict=True)}
    return pictures, predicted


@torch.inference_mode(False)  # which also undoes a caller's no_grad
def explain(model: Model, clips: Sequence[Clip], inputs: np.ndarray) -> list[np.ndarray]:
    network, tensors = model.network, arguments(inputs, "cpu")
    if isinstance(network, DualBranchNetwork):
        answers = model.predictor(inputs).argmax(axis=1)  # which a mirror image may have changed
        maps = [_branch_heatmaps(network, branch, tensors[0], answers) for branch in network.branches]
    elif isinstance(network, MadfnNetwork):
        maps = _mask_and_heatmaps(network, *tensors)
    else:
        raise UserError(
            f"we draw Grad-CAM for dual-branch, directed and madfn. "
            f"For {model.method.title}, use `model.network`"
        )
    if isinstance(network, MadfnNetwork):
        faces = tensors[0].float().mean(dim=1).numpy() / 255  # the apex frame, as the network saw it
    else:
        faces = np.stack([clip.frames(_SIZE, at=[0])[0] / 255 for clip in clips])
    return [
        np.stack([cv2.resize(plane, (_SIZE, _SIZE)) for plane in planes])
        for planes in zip(faces, *maps, strict=True)
    ]


def _branch_heatmaps(
    network: DualBranchNetwork, branch: Any, images: torch.Tensor, classes: np.ndarray
) -> np.ndarray:
    """They are taken at the branch's last feature map, or the one before it if that has under 4 × 4 cells."""
    layer = branch.attention if images.shape[2] >= 32 else branch.stages[1]
    with GradCAM(network, [layer]) as cam:
        return cam(images, targets=[ClassifierOutputTarget(each) for each in classes.tolist()])


class _ImagesOnly(torch.nn.Module):
    """grad-cam passes one tensor, so the units and the mask are fixed beforehand."""

    def __init__(self, network: MadfnNetwork, units: torch.Tensor, kept: torch.Tensor) -> None:
        super().__init__()
        self.network, self.units, self.kept = network, units, kept

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images, self.units, self.kept)


def token_heatmaps(
    network: MadfnNetwork, images: torch.Tensor, units: torch.Tensor, kept: torch.Tensor
) -> np.ndarray:
    """Return (N, size, size) maps at the input of the last block's attention. Dropped patches stay dark."""
    side = network.encoder.side

    def on_grid(tokens: torch.Tensor) -> torch.Tensor:  # grad-cam expects a full grid
        patches = tokens[:, -kept.shape[1] :]
        grid = patches.new_zeros(len(kept), side * side, patches.shape[2])
        return grid.scatter(1, kept[..., None].expand_as(patches), patches).mT.unflatten(2, (side, side))

    with GradCAM(_ImagesOnly(network, units, kept), [network.encoder.vit.blocks[-1].norm1], on_grid) as cam:
        return cam(images.float(), targets=None)


def _mask_and_heatmaps(network: MadfnNetwork, images: torch.Tensor, units: torch.Tensor) -> list[np.ndarray]:
    side = network.encoder.side
    with torch.no_grad():
        kept = network.encoder(images)[1]
    everything = torch.arange(side**2).repeat(len(images), 1)
    heat = [token_heatmaps(network, images, units, seen) for seen in (kept, everything)]
    return [kept_pixels(kept, side, _SIZE).numpy(), *heat]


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
    plt.close(figure)
    write_atomically(require_ours(file, _MARK.encode()), saved(figure, "png", metadata={"Software": _MARK}))
