"""Time mer_core beside a plain implementation of the magnification paper, in one run.

    python benchmarks/speed.py PLAIN.py CROPPED_DATASET

PLAIN.py defines read_clip(folder), accumulation_images(frames, fps) and train(images, labels, epochs).
"""

import os
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import mer_core
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.inputs import prepare


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def show(job: str, plain: float, ours: float, unit: str) -> None:
    print(f"{job}: plain {plain:.3g} {unit}, ours {ours:.3g} {unit}, {plain / ours:.1f}×", flush=True)


def main(plain_file: str, folder: str) -> None:
    plain, method = runpy.run_path(plain_file), mer_core.DualBranch()
    mer_core.accumulation_images(np.zeros((30, 8, 8), np.uint8), 100)  # compile

    cold = seconds(lambda: prepare(method.inputs, mer_core.open_dataset(folder).clips, Execution()))
    dataset = mer_core.open_dataset(folder)
    clips = [(clip.require_footage().path, clip.fps) for clip in dataset]
    baseline = seconds(
        lambda: [plain["accumulation_images"](plain["read_clip"](path), fps) for path, fps in clips]
    )
    show(f"Files to inputs, {len(clips)} clips, all cores", baseline, cold, "s")

    cv2.setNumThreads(1)
    with threadpool_limits(1):
        for shortest, longest in ((10, 45), (46, 90), (91, 150)):
            sample = [
                (clip.frames(112), clip.fps)
                for clip in dataset
                if shortest <= len(clip.require_footage()) <= longest
            ]
            times = [
                [
                    seconds(each, *clip)
                    for each in (plain["accumulation_images"], mer_core.accumulation_images)
                ]
                for clip in sample
            ]
            if times:
                show(
                    f"Accumulation images, {shortest} to {longest} frames, one thread",
                    *1000 * np.mean(times, axis=0),
                    "ms",
                )

    images = torch.tensor(
        np.stack([sample.inputs for sample in prepare(method.inputs, dataset.clips, Execution())])
    )
    labels = torch.tensor(np.unique([clip.label for clip in dataset], return_inverse=True)[1])
    plain["train"](images, labels, 1)
    baseline = seconds(plain["train"], images, labels, 6) / (6 * len(images))
    mer_core.evaluate(
        method.but(size=16, epochs=1), replace(dataset, clips=dataset.clips[::4])
    )  # start the workers
    ours = seconds(mer_core.evaluate, method.but(epochs=3), dataset) / (
        3 * len(images) * (len(dataset.subjects) - 1)
    )
    show("Training, per sample, all cores", 1000 * baseline, 1000 * ours, "ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["MER_CACHE"]:
        main(*sys.argv[1:])
