"""The speed notebook's timings at the published size, beside a plain implementation of your choice.

    python benchmarks/speed.py PLAIN.py CROPPED_DATASET

PLAIN.py defines read_clip(folder), accumulation_images(frames, fps) and train(images, labels, epochs).
"""

import runpy
import sys
from types import SimpleNamespace

import torch
from mer_core.benchmark.timings import Benchmark

from mer_core import DualBranch, Study
from mer_core.params import load_params


def main(plain_file: str, folder: str) -> None:
    plain = runpy.run_path(plain_file)
    rival = SimpleNamespace(
        read=lambda clip: plain["read_clip"](clip.footage.path),
        accumulation_images=plain["accumulation_images"],
        train=lambda method, images, labels: plain["train"](
            images, torch.tensor(labels).to(images.device), method.epochs
        ),
    )
    benchmark = Benchmark(Study(load_params("paper", {"data": [folder]})), rival)
    print(benchmark.inputs(), flush=True)
    print(benchmark.training(DualBranch(epochs=3)))


if __name__ == "__main__":
    main(*sys.argv[1:])
