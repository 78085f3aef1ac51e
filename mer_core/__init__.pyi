from .accumulation import accumulate
from .clips import Clip
from .errors import UserError
from .face.alignment import align
from .lab import Skipped
from .lab.data.dataset import Dataset, combine
from .lab.evaluation import evaluate, fold_models, train
from .lab.fast import accumulation_images
from .lab.params import load_params
from .lab.report.claims import Answer, Claim, Headline, Ledger, contrast
from .lab.report.figures import (
    plot_confusion,
    plot_diagram,
    plot_effects,
    plot_gallery,
    plot_motion,
    plot_overlays,
    wrap,
)
from .lab.report.gradcam import grad_cam
from .lab.report.published import published
from .lab.report.runs import read_runs
from .lab.report.score_tables import (
    by_group,
    by_source,
    class_table,
    paper_table,
    score_intervals,
    score_table,
)
from .lab.report.tables import Table
from .lab.results import ensemble, learning_curves, scores, split_runs
from .lab.run.custom import Custom, Stored
from .lab.run.execution import is_live
from .lab.run.opening import open_dataset
from .lab.run.store import empty_store
from .lab.selection import Best
from .lab.study import Study
from .lab.video.magnified import magnify_video
from .lab.video.model import Model, load_model
from .lab.video.spotting import spot
from .lab.video.truth import score_spotting
from .loso import leave_one_subject_out
from .magnification import magnify
from .methods.base import Method, TrainingSet
from .methods.baselines import AuOnly, BiWoof, FlowSvm, LbpTop, OffApexnet, Ststnet
from .methods.dual_branch import Directed, DualBranch
from .methods.flow_best import FlowBest
from .methods.flow_transfer import FlowTransfer
from .methods.inputs import (
    Accumulation,
    DirectedAccumulation,
    FirstFrame,
    Flow,
    KeyFrames,
    MovementAndEdges,
    Resampled,
    Units,
)
from .methods.madfn import Madfn
from .methods.networks import NetworkMethod
from .metrics import pooled_scores
from .models.masked_vit import FixedMask, kept_pixels

__all__ = [
    "Accumulation",
    "Answer",
    "AuOnly",
    "Best",
    "BiWoof",
    "Claim",
    "Clip",
    "Custom",
    "Dataset",
    "Directed",
    "DirectedAccumulation",
    "DualBranch",
    "FirstFrame",
    "FixedMask",
    "Flow",
    "FlowBest",
    "FlowSvm",
    "FlowTransfer",
    "Headline",
    "KeyFrames",
    "LbpTop",
    "Ledger",
    "Madfn",
    "Method",
    "Model",
    "MovementAndEdges",
    "NetworkMethod",
    "OffApexnet",
    "Resampled",
    "Skipped",
    "Stored",
    "Ststnet",
    "Study",
    "Table",
    "TrainingSet",
    "Units",
    "UserError",
    "accumulate",
    "accumulation_images",
    "align",
    "by_group",
    "by_source",
    "class_table",
    "combine",
    "contrast",
    "empty_store",
    "ensemble",
    "evaluate",
    "fold_models",
    "grad_cam",
    "is_live",
    "kept_pixels",
    "learning_curves",
    "leave_one_subject_out",
    "load_model",
    "load_params",
    "magnify",
    "magnify_video",
    "open_dataset",
    "paper_table",
    "plot_confusion",
    "plot_diagram",
    "plot_effects",
    "plot_gallery",
    "plot_motion",
    "plot_overlays",
    "pooled_scores",
    "published",
    "read_runs",
    "score_intervals",
    "score_spotting",
    "score_table",
    "scores",
    "split_runs",
    "spot",
    "train",
    "wrap",
]

_SOURCES: dict
