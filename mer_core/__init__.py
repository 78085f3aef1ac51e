"""Micro-expression recognition, evaluated without leaks. docs/api.md describes every name here.

Names are imported when they are first used, so that `mer --help` starts at once.
"""

from importlib import import_module
from typing import Any

import mer_core.run.keys  # noqa: F401  (it notes the sources as they are now)

_NAMES = {
    "accumulation": ["accumulate", "accumulation_images"],
    "data.clips": ["Clip"],
    "data.dataset": ["Dataset", "combine"],
    "errors": ["Skipped", "UserError"],
    "face.alignment": ["align"],
    "grouping": ["split_runs"],
    "loso": ["evaluate", "fold_models", "train"],
    "magnification": ["magnify"],
    "methods.au_only": ["AuOnly"],
    "methods.base": ["Method", "TrainingSet"],
    "methods.baselines": ["BiWoof", "FlowSvm", "LbpTop", "OffApexnet", "Ststnet"],
    "methods.custom": ["Custom"],
    "methods.custom_inputs": ["Stored"],
    "methods.dual_branch": ["Directed", "DualBranch"],
    "methods.flow_best": ["FlowBest"],
    "methods.inputs": [
        "Accumulation",
        "DirectedAccumulation",
        "FirstFrame",
        "Flow",
        "KeyFrames",
        "MovementAndEdges",
        "Resampled",
        "Units",
    ],
    "methods.madfn": ["Madfn"],
    "methods.networks": ["NetworkMethod"],
    "metrics": ["scores"],
    "models.masks": ["FixedMask", "kept_pixels"],
    "opening": ["open_dataset"],
    "params": ["load_params"],
    "report.claims": ["Claim", "Ledger", "contrast"],
    "report.compare": ["read_runs"],
    "report.display": ["wrap"],
    "report.galleries": ["plot_gallery", "plot_overlays"],
    "report.gradcam": ["grad_cam"],
    "report.headline": ["Headline"],
    "report.paper_table": ["paper_table"],
    "report.plots": ["plot_confusion"],
    "report.published": ["published"],
    "report.score_tables": ["by_group", "by_source", "class_table", "score_intervals", "score_table"],
    "report.tables": ["Table"],
    "results": ["learning_curves"],
    "run.progress": ["is_live"],
    "run.store": ["empty_store"],
    "selection": ["Best"],
    "study": ["Study"],
    "video.magnified": ["magnify_video"],
    "video.model": ["Model", "load_model"],
    "video.spotting": ["spot"],
    "video.spotting_scores": ["score_spotting"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mer_core' has no attribute '{name}'")
    return getattr(import_module(f"mer_core.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
