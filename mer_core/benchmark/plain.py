"""The yardstick: each job as its description reads, with no thought for speed."""

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np
import torch
from scipy import fft

from mer_core.data.clips import Clip
from mer_core.methods.learners import NetworkMethod
from mer_core.models.fused import unfused
from mer_core.motion.magnification import ALPHAS, BAND, GAINS


def read(clip: Clip) -> np.ndarray:
    return clip.frames(112)


def _magnified(frames: np.ndarray, fps: float, alpha: float) -> np.ndarray:
    def expanded(coarse: np.ndarray, like: np.ndarray) -> np.ndarray:
        return np.stack([cv2.pyrUp(image, dstsize=like.shape[:0:-1]) for image in coarse])

    hertz = np.linspace(0, fps / 2, len(frames), endpoint=False)[:, None, None]
    pyramid = [frames.astype(np.float32)]
    for _ in GAINS[1:]:
        pyramid.append(np.stack([cv2.pyrDown(image) for image in pyramid[-1]]))
    result = pyramid[-1]
    for level in reversed(range(len(GAINS) - 1)):
        detail = pyramid[level] - expanded(pyramid[level + 1], pyramid[level])
        if GAINS[level]:
            motion = fft.idct(fft.dct(detail, axis=0) * ((hertz >= BAND[0]) & (hertz <= BAND[1])), axis=0)
            detail += (alpha - 1) * GAINS[level] * motion
        result = detail + expanded(result, detail)
    return result.round().clip(0, 255).astype(np.uint8)


def accumulation_images(frames: np.ndarray, fps: float) -> np.ndarray:
    images = np.zeros((len(ALPHAS), *frames.shape[1:]), np.float32)
    for image, alpha in zip(images, ALPHAS, strict=True):
        distances = [
            (cv2.norm(a, b, cv2.NORM_L1), a, b) for a, b in combinations(_magnified(frames, fps, alpha), 2)
        ]
        largest = max(distance for distance, *_ in distances)
        for distance, a, b in distances:
            if 2 * distance >= largest:
                cv2.accumulate(cv2.absdiff(a, b), image)
        cv2.normalize(image, image, 0, 255, cv2.NORM_MINMAX)
    return images


def train(method: NetworkMethod, inputs: torch.Tensor, targets: Sequence[int]) -> None:
    labels = torch.tensor(targets, device=inputs.device)
    network = unfused(method.network(max(targets) + 1)).to(inputs.device)
    optimiser = torch.optim.Adam(network.parameters(), method.learning_rate)
    for _ in range(method.epochs):
        for batch in torch.randperm(len(labels), device=inputs.device).split(method.batch_size):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
            optimiser.step()
