"""Time a training step of MADFN beside one of timm's unmasked ViT, turn and turn about.

python benchmarks/vit_step.py [BACKBONE] [BATCH]
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
import timm
import torch

from mer_core import Madfn, TrainingSet
from mer_core.methods.inputs import record


def timm_steps(method: Madfn, inputs: np.ndarray, targets: np.ndarray) -> Iterator[None]:
    vit = timm.create_model(method.vit.weights, num_classes=3)
    optimiser = torch.optim.AdamW(vit.parameters(), 5e-5, fused=True)
    images = torch.tensor(inputs["image"].copy()) / 127.5 - 1
    while True:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(vit(images), torch.tensor(targets)).backward()
        optimiser.step()
        yield


def main(backbone: str = "B/16", batch: str = "16") -> None:
    method, rng = Madfn(backbone=backbone, imagenet=False, batch_size=int(batch)), np.random.default_rng(0)
    inputs = np.stack(
        [
            record(
                {"image": rng.integers(0, 256, (3, 224, 224), np.uint8), "units": rng.random(30, np.float32)}
            )
            for _ in range(int(batch))
        ]
    )
    targets = np.arange(len(inputs)) % 3
    runs = [timm_steps(method, inputs, targets), method.fit(TrainingSet(inputs, targets, 3, 0), "cpu")]
    times = np.zeros((6, 2))
    for turn, which in np.ndindex(times.shape):
        start = time.perf_counter()
        next(runs[which])
        times[turn, which] = time.perf_counter() - start
    plain, ours = np.median(times[1:], axis=0)
    print(f"{backbone}, batch {batch}: timm {plain:.2f} s, MADFN {ours:.2f} s, {plain / ours:.1f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
