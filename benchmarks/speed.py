"""Time inputs and training at the published size, beside a plain implementation of your choice.

    python benchmarks/speed.py PLAIN.py CROPPED_DATASET [FOLDS]

PLAIN.py defines read_clip(folder), accumulation_images(frames, fps) and train(images, labels, epochs).
"""

import runpy
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

from mer_core import DualBranch, Study, empty_store, fold_models, load_params

EPOCHS = 3


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(job: str, plain: float, ours: float) -> None:
    print(f"{job}: plain {plain:.1f} s, ours {ours:.1f} s, {plain / ours:.2f}×", flush=True)


def main(plain_file: str, folder: str, folds: str = "24") -> None:
    plain, method = runpy.run_path(plain_file), DualBranch(epochs=EPOCHS)
    study = Study(params := load_params("paper", {"data": [folder]}))
    (dataset,), subjects = study.datasets, study.datasets[0].subjects[: int(folds)]
    method.inputs(dataset[0])  # the first call compiles

    def plain_inputs() -> None:
        for clip in dataset:
            plain["accumulation_images"](plain["read_clip"](clip.footage.path), clip.fps)

    def plain_folds() -> None:
        for person in subjects:
            training = [at for at, clip in enumerate(dataset) if clip.person != person]
            plain["train"](images[training], labels[training], EPOCHS)

    with empty_store():
        ours = seconds(lambda: study.inputs(method, Study(params).datasets[0]))
        report(f"{len(dataset)} clips from files to inputs", seconds(plain_inputs), ours)

        images = torch.tensor(study.inputs(method, dataset))
        labels = torch.tensor(np.unique([clip.label for clip in dataset], return_inverse=True)[1])
        fold_models(method.but(epochs=1), dataset, subjects[:2], device="cpu")  # starts the workers
        plain["train"](images[:32], labels[:32], 1)
        ours = seconds(lambda: fold_models(method, dataset, subjects, device="cpu"))
        report(f"{len(subjects)} folds of {EPOCHS} epochs", seconds(plain_folds), ours)


if __name__ == "__main__":
    main(*sys.argv[1:])
