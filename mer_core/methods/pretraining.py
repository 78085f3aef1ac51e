"""Both stages of MADFN's pre-training, which can be resumed after any epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mer_core.methods.base import Weights
from mer_core.models.masked_vit import MaskedAutoencoder
from mer_core.training import adamw, as_tensors, as_weights, shuffled_batches, train, warm_cosine


@dataclass(frozen=True)
class _Snapshot:
    network: MaskedAutoencoder
    optimiser: torch.optim.Optimizer
    done: int  # epochs, over both stages

    def weights(self) -> Weights:
        return as_weights(self.network.state_dict())

    def checkpoint(self) -> Weights:
        state = self.optimiser.state_dict()["state"]
        moments = {
            f"adam.{number}.{name}": value for number, each in state.items() for name, value in each.items()
        }
        return as_weights(self.network.state_dict(prefix="network.") | moments) | {
            "done": np.array([self.done])
        }


def _jitter(pairs: Tensor) -> tuple[Tensor, ...]:
    """Mirror, shift, zoom and relight (N, 6, H, W) pairs alike, since a few faces are soon memorised."""

    def around(centre: float, spread: float, *shape: int) -> Tensor:
        return centre + spread * (2 * torch.rand(len(pairs), *shape) - 1)

    scale = around(1, 0.06, 2) * torch.stack([around(0, 1).sign(), torch.ones(len(pairs))], dim=1)
    moves = torch.cat([scale.diag_embed(), around(0, 0.05, 2, 1)], dim=2).to(pairs.device)
    # bfloat16 cannot address single pixels.
    with torch.autocast("cuda" if pairs.is_cuda else "cpu", enabled=False):
        grid = F.affine_grid(moves, list(pairs.shape), align_corners=False)
        # Clamping repeats the border. Apple's GPUs lack grid_sample's own way of doing so.
        inside = 1 - 1 / pairs.shape[3]
        moved = F.grid_sample(pairs.float(), grid.clamp(-inside, inside), align_corners=False)
    light = (around(1, 0.15, 1, 1, 1) * around(1, 0.04, 3, 1, 1)).repeat(1, 2, 1, 1)
    return (moved * light.to(pairs.device)).chunk(2, dim=1)


def pretrain(
    settings: Any,
    clips: Sequence[np.ndarray],
    seed: int,
    device: str,
    checkpoint: Weights | None,
) -> Iterator[_Snapshot]:
    torch.manual_seed(seed)
    network = settings.network(load_imagenet=not checkpoint)
    if settings.from_scratch:
        network.encoder.centre_on(torch.as_tensor(np.stack([clip[0] for clip in clips])))
    optimiser = adamw([(network.to(device), settings.pretraining_rate)])
    done = 0
    if checkpoint:
        done = int(checkpoint["done"][0])
        network.load_state_dict(as_tensors(checkpoint, "network."))
        numbers = {int(name.split(".")[1]) for name in checkpoint if name.startswith("adam.")}
        moments = {number: as_tensors(checkpoint, f"adam.{number}.") for number in numbers}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})

    def loss(pairs: list[tuple[np.ndarray, np.ndarray]], batch: Tensor) -> Tensor:
        stacked = np.stack([np.concatenate(pairs[at]) for at in batch.tolist()])
        return network.loss(*_jitter(torch.as_tensor(stacked).to(device)))

    stages = [
        ([(frame, frame) for clip in clips for frame in clip[1:]], 0, settings.frame_epochs),
        ([(clip[0], clip[1]) for clip in clips], settings.frame_epochs, settings.onset_epochs),
    ]
    torch.manual_seed(seed + 1 + done)  # a stream per epoch, so that a resumed run is the same run
    if done == settings.rounds:
        yield _Snapshot(network, optimiser, done)
    for pairs, before, epochs in stages:
        batches = shuffled_batches(len(pairs), settings.pretraining_batch_size, seed)
        schedule, left = warm_cosine(epochs), range(done - before, epochs)
        for _ in train(
            network, partial(loss, pairs), batches, optimiser, schedule, left, settings.mixed_precision
        ):
            done += 1
            yield _Snapshot(network, optimiser, done)
            torch.manual_seed(seed + 1 + done)
