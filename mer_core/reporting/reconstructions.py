"""What pre-training makes of faces that it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
import pandas as pd
import torch

from mer_core.data.clips import Clip
from mer_core.evaluation.folds import Fit
from mer_core.evaluation.results import kept_weights
from mer_core.methods.base import Pretraining
from mer_core.methods.reconstruction import Reconstruction
from mer_core.methods.training import as_tensors
from mer_core.reporting.faces import FEWEST_IN_AVERAGE
from mer_core.reporting.gradcam import kept_pixels
from mer_core.reporting.tables import Tables

Splits = Sequence[tuple[str, list[Clip], list[Fit[Pretraining]]]]  # as Study.pretrain_apart gives them

_REACHES = (0.5, 1, 2, 4)  # of the interpolation, in patches


@dataclass(frozen=True)
class Filled:
    """One stage's work on held-out clips. Images are (clips, H, W, 3) in 0..255."""

    clips: Sequence[Clip]
    apexes: np.ndarray
    seen: np.ndarray  # (clips, H, W): 1 in the patches that the encoder was given
    painted: np.ndarray
    targets: np.ndarray
    mean_face: np.ndarray  # (H, W, 3), of the training clips
    patch: int
    anonymous: bool  # a decoder that learned from only a few real people paints their faces

    def errors(self) -> dict[str, float]:
        """Root mean squared error in the masked patches. The interpolation gets its best reach."""

        def error(images: np.ndarray) -> float:
            return float(np.sqrt(((images - self.targets)[self.seen == 0] ** 2).mean()))

        def interpolated(reach: float) -> np.ndarray:
            def spread(
                images: np.ndarray,
            ) -> np.ndarray:  # with a faint constant, so that it reaches everywhere
                blurred = [cv2.GaussianBlur(image, (0, 0), reach * self.patch) for image in images]
                return np.stack(blurred) + 1e-3 * images.mean(axis=(1, 2), keepdims=True)

            seen = self.seen[..., None].repeat(3, axis=3).astype(float)
            return self.mean_face + spread(seen * (self.apexes - self.mean_face)) / spread(seen)

        return {
            "Autoencoder": error(self.painted),
            "Mean face, corrected": min(error(interpolated(reach)) for reach in _REACHES),
            "Mean face": error(self.mean_face),
        }


def _fill(clips: Sequence[Clip], fit: Fit[Pretraining]) -> Filled:
    stage = cast(Reconstruction, fit.stage)
    network = stage.network()
    network.load_state_dict(as_tensors(kept_weights(fit)))
    frames = np.stack([stage.inputs.but(count=1)(clip) for clip in clips])  # (clips, apex and onset, 3, H, W)
    outputs = [network.reconstruct(batch) for batch in torch.tensor(frames[:, 0]).split(16)]
    painted, kept = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    target = 1 if stage.onset_epochs else 0
    mean_face = np.mean([sample.inputs[target] for sample in fit.training], axis=0)
    apexes, painted_images, targets, mean_face = (
        np.moveaxis(np.asarray(images, float), -3, -1)
        for images in (frames[:, 0], painted.numpy(), frames[:, target], mean_face)
    )
    seen = kept_pixels(kept, network.encoder.side, stage.size)
    taught = [sample.clip for sample in fit.training]
    anonymous = (
        all(clip.generated for clip in taught) or len({clip.person for clip in taught}) >= FEWEST_IN_AVERAGE
    )
    return Filled(clips, apexes, seen, painted_images, targets, mean_face, stage.vit.patch, anonymous)


def fill_in(splits: Splits) -> dict[str, list[Filled]]:
    """By dataset title, each stage's reconstructions."""
    return {title: [_fill(clips, fit) for fit in fits] for title, clips, fits in splits}


def reconstruction_pictures(filled: dict[str, list[Filled]]) -> dict[Clip, np.ndarray]:
    """The apex, then for each stage the patches seen and the result, then the last stage's target."""
    pictures: dict[Clip, np.ndarray] = {}
    for stages in (stages for stages in filled.values() if stages[0].anonymous):
        work = [
            images
            for stage in stages
            for images in (255 * stage.seen[..., None].repeat(3, axis=3), stage.painted)
        ]
        pictures |= dict(
            zip(
                stages[0].clips,
                np.stack([stages[0].apexes, *work, stages[-1].targets], axis=1) / 255,
                strict=True,
            )
        )
    return pictures


def error_table(filled: dict[str, list[Filled]], names: Sequence[str]) -> Tables:
    frames = {}
    for title, stages in filled.items():
        caption = (
            f"{title}: error in the masked patches of {len(stages[0].clips)} held-out clips, in grey levels"
        )
        frames[caption] = pd.DataFrame([stage.errors() for stage in stages], index=list(names))
    return Tables(frames)
