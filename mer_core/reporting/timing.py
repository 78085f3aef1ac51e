"""The size and speed of MADFN and its backbones, measured on this machine."""

import time
from collections.abc import Mapping
from itertools import islice, pairwise

import numpy as np
import pandas as pd
import torch

from mer_core.errors import DryRun
from mer_core.methods.backbones import BACKBONES
from mer_core.methods.base import TrainingSet
from mer_core.methods.madfn import Madfn
from mer_core.methods.units import UnitInputs
from mer_core.models.complexity import count_parameters
from mer_core.params import Params
from mer_core.reporting.tables import Tables


def backbone_table(names: list[str]) -> Tables:
    """Read off the built networks."""
    rows = {}
    for name in names:
        with torch.device("meta"):
            vit = Madfn(backbone=name, size=224).encoder().vit
        block = vit.blocks[0]
        rows[name] = [
            BACKBONES[name].patch,
            len(vit.blocks),
            vit.embed_dim,
            block.mlp.fc1.out_features,
            block.attn.num_heads,
            count_parameters(vit) / 1e6,
        ]
    columns = ["Patch", "Layers", "Width", "MLP width", "Heads", "Parameters, millions"]
    return Tables({"The backbones, as built": pd.DataFrame.from_dict(rows, orient="index", columns=columns)})


def step_seconds(method: Madfn, device: str, clips: int) -> tuple[float, float]:
    """Of a training step on random clips, and of predicting one: the best of three after a warm-up."""
    rng = np.random.default_rng(0)
    images, units = (
        rng.integers(0, 256, (clips, 3, method.size, method.size)),
        rng.random((clips, UnitInputs(units=method.units).length)),
    )
    inputs = np.stack([method.inputs.record(*pair) for pair in zip(images, units, strict=True)])
    times = []
    for predictor in islice(
        method.but(imagenet=False, epochs=4, batch_size=clips).fit(
            TrainingSet(inputs, np.arange(clips) % 3, 3, 0), device
        ),
        4,
    ):
        torch.zeros(1, device=device).item()  # wait for the device
        times.append(time.perf_counter())
        predictor(inputs[:1])
        times.append(time.perf_counter())
    spans = [end - start for start, end in pairwise(times)]
    return min(spans[1::2]), min(spans[2::2])


def timing_table(variants: Mapping[str, Madfn], params: Params) -> Tables:
    if params.dry_run:
        raise DryRun
    device, rows = params.find_device(), {}
    clips = 4 if device == "cpu" else params.madfn.batch_size
    for name, method in variants.items():
        step, prediction = step_seconds(method, device, clips)
        with torch.device("meta"):
            rows[name] = [count_parameters(method.network()) / 1e6, 1000 * step / clips, 1000 * prediction]
    columns = ["Parameters, millions", "Training, ms a clip", "Predicting, ms a clip"]
    machine = (
        torch.cuda.get_device_name(device)
        if device.startswith("cuda")
        else f"{device}, {torch.get_num_threads()} threads"
    )
    caption = f"Measured here ({machine}), training on batches of {clips}"
    return Tables({caption: pd.DataFrame.from_dict(rows, orient="index", columns=columns)})


def published_size_table(reported: Mapping[str, tuple[int, float, int]]) -> Tables:
    """The paper's own four models, counted without being run."""
    plain = Madfn(mask="none", fusion="none")
    methods = {name: plain.but(backbone=name) if name in BACKBONES else Madfn() for name in reported}
    with torch.device("meta"):
        counted = {name: count_parameters(method.network()) / 1e6 for name, method in methods.items()}
    columns = ["Parameters, millions", "Training, hours", "Predicting, ms"]
    blocks = {
        "Counted": pd.DataFrame({columns[0]: counted}),
        "Reported, on an RTX A6000": pd.DataFrame.from_dict(dict(reported), orient="index", columns=columns),
    }
    return Tables({"At the published size": pd.concat(blocks, axis=1)})
