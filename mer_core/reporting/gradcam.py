"""Grad-CAM of each held-out clip, through the model of the fold that held it out."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import cv2
import numpy as np
import torch
from pytorch_grad_cam import GradCAM

from mer_core.data.clips import Clip
from mer_core.evaluation.folds import Fold
from mer_core.evaluation.results import kept_predictor
from mer_core.methods.training import NetworkPredictor, arguments
from mer_core.models.madfn import MadfnNetwork
from mer_core.models.masks import FixedMask

_SIZE = 112
_BATCH = 8

Pictures = dict[Clip, np.ndarray]  # a grey face, then maps over it: (1 + maps, H, W) in 0..1


def _held_out(folds: Iterable[Fold]) -> Iterator[tuple[Any, list[Clip], list[torch.Tensor]]]:
    """Each fold's network, with batches of the clips that it never saw and their inputs."""
    for fold in folds:
        network = cast(NetworkPredictor, kept_predictor(fold)).network
        for start in range(0, len(fold.held_out), _BATCH):
            samples = fold.held_out[start : start + _BATCH]
            yield (
                network,
                [sample.clip for sample in samples],
                arguments(np.stack([sample.inputs for sample in samples]), "cpu"),
            )


def _over_faces(clips: list[Clip], *maps: np.ndarray) -> Pictures:
    pictures = {}
    for clip, *planes in zip(clips, *maps, strict=True):
        face = cv2.resize(next(clip.crops()), (_SIZE, _SIZE), interpolation=cv2.INTER_AREA) / 255
        pictures[clip] = np.stack([face, *(cv2.resize(plane, (_SIZE, _SIZE)) for plane in planes)])
    return pictures


def _each_held_out(draw: Callable[..., Pictures], folds: Iterable[Fold]) -> Pictures:
    return {clip: picture for batch in _held_out(folds) for clip, picture in draw(*batch).items()}


def branch_heatmaps(network: Any, clips: list[Clip], inputs: list[torch.Tensor]) -> Pictures:
    """Of the dual-branch network: the predicted class's heatmap at each branch's last feature map."""
    maps = []
    for branch in network.branches:
        with GradCAM(network, [branch.attention]) as cam:
            maps.append(cam(*inputs, targets=None))
    return _over_faces(clips, *maps)


def grad_cam(folds: Iterable[Fold]) -> Pictures:
    return _each_held_out(branch_heatmaps, folds)


def kept_pixels(kept: torch.Tensor, side: int, size: int = _SIZE) -> np.ndarray:
    """(N, kept) patch numbers to (N, size, size): 1 inside a kept patch."""
    grid = torch.zeros(len(kept), side * side).scatter(1, kept, 1).view(-1, 1, side, side)
    return torch.nn.functional.interpolate(grid, size, mode="nearest-exact")[:, 0].numpy()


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
    """(N, size, size), at the input of the last block's attention. Dropped patches stay dark."""
    side = network.encoder.side

    def on_grid(tokens: torch.Tensor) -> torch.Tensor:  # grad-cam expects a full grid
        patches = tokens[:, -kept.shape[1] :]
        grid = patches.new_zeros(len(kept), side * side, patches.shape[2])
        return grid.scatter(1, kept[..., None].expand_as(patches), patches).mT.unflatten(2, (side, side))

    with GradCAM(_ImagesOnly(network, units, kept), [network.encoder.vit.blocks[-1].norm1], on_grid) as cam:
        return cam(images.float(), targets=None)


@torch.no_grad()
def _own_mask(network: MadfnNetwork, images: torch.Tensor) -> torch.Tensor:
    return network.encoder(images)[1]


def mask_and_heatmaps(network: Any, clips: list[Clip], inputs: list[torch.Tensor]) -> Pictures:
    """Of MADFN: its mask, Grad-CAM under that mask, and Grad-CAM with every patch let in."""
    (images, units), side = inputs, network.encoder.side
    kept, everything = _own_mask(network, images), torch.arange(side**2).repeat(len(clips), 1)
    heat = [token_heatmaps(network, images, units, seen) for seen in (kept, everything)]
    return _over_faces(clips, kept_pixels(kept, side), *heat)


def masks_and_grad_cam(folds: Iterable[Fold]) -> Pictures:
    return _each_held_out(mask_and_heatmaps, folds)


def _four_masks(network: Any, clips: list[Clip], inputs: list[torch.Tensor]) -> Pictures:
    images, side = inputs[0], network.encoder.side
    fixed = [FixedMask(name, side).eval()(images, images)[0] for name in ("block", "grid", "random")]
    return _over_faces(clips, *(kept_pixels(kept, side) for kept in [*fixed, _own_mask(network, images)]))


def mask_strategies(folds: Iterable[Fold]) -> Pictures:
    """The patches that the block, grid and random masks keep, then those that the fold's own mask does."""
    return _each_held_out(_four_masks, folds)
