"""Grad-CAM of each held-out clip, through the model of the fold that held it out."""

from collections.abc import Iterable
from typing import cast

import cv2
import numpy as np
import torch
from pytorch_grad_cam import GradCAM

from mer_core.data.clips import Clip
from mer_core.evaluation.folds import Fold
from mer_core.evaluation.runner import kept_predictor
from mer_core.methods.training import NetworkPredictor
from mer_core.models.dual_branch import Branch
from mer_core.reporting.pictures import Picture

_SIZE = 112


def branch_heatmaps(network: torch.nn.Module, inputs: np.ndarray) -> np.ndarray:
    """(clips, branches, H, W) in 0..1, for each clip's predicted class, at each branch's last feature map."""
    maps = []
    for branch in (module for module in network.modules() if isinstance(module, Branch)):
        with GradCAM(network, [branch.attention]) as cam:
            maps.append(cam(torch.as_tensor(inputs), targets=None))
    return np.stack(maps, axis=1)


def grad_cam(folds: Iterable[Fold]) -> Picture:
    """A clip's first frame, followed by one heatmap per branch."""
    heatmaps: dict[Clip, np.ndarray] = {}
    for fold in folds:
        network = cast(NetworkPredictor, kept_predictor(fold)).network
        maps = branch_heatmaps(network, np.stack([sample.inputs for sample in fold.held_out]))
        heatmaps.update(zip((sample.clip for sample in fold.held_out), maps, strict=True))

    def picture(clip: Clip) -> np.ndarray:
        face = cv2.resize(next(clip.crops()), (_SIZE, _SIZE), interpolation=cv2.INTER_AREA) / 255
        return np.stack([face, *(cv2.resize(heat, (_SIZE, _SIZE)) for heat in heatmaps[clip])])

    return picture
