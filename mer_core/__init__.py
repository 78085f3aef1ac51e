"""Micro-expression recognition, evaluated without leaks.

Names are imported on first use, so that `mer --help` and a notebook with a full store start quickly.
"""

from importlib import import_module
from typing import Any

import mer_core.evaluation.fingerprint  # noqa: F401  (notes the sources as they are at import)

_HOMES = {
    "AuOnly": "methods.au_only",
    "Accumulation": "methods.accumulation_inputs",
    "Best": "evaluation.selection",
    "Custom": "methods.custom",
    "Flow": "methods.clip_inputs",
    "KeyFrames": "methods.clip_inputs",
    "Resampled": "methods.clip_inputs",
    "DualBranch": "methods.dual_branch",
    "Madfn": "methods.madfn",
    "Study": "study",
    "UserError": "errors",
    "accumulation_images": "motion.accumulation",
    "evaluate": "api",
    "load_model": "inference.model",
    "spot": "inference.spotting",
    "train": "api",
    "open_dataset": "api",
    "scores": "evaluation.metrics",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mer_core' has no attribute '{name}'")
    return getattr(import_module(f"mer_core.{_HOMES[name]}"), name)
