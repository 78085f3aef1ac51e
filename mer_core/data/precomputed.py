"""An .npz of ready-made inputs: x, label and subject, and optionally dataset and clip."""

import hashlib
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from mer_core.data.clips import SYNTHETIC, Clip
from mer_core.data.dataset import Source
from mer_core.data.entries import Entry, Listing
from mer_core.data.names import class_name, dataset_name, plain, subject_name, usual_spellings
from mer_core.errors import UserError


def list_precomputed(path: Path, name: str) -> Listing:
    try:
        with np.load(path) as archive:
            arrays = {plain(key): archive[key] for key in archive}
    except (ValueError, TypeError, EOFError, BadZipFile):
        raise UserError(
            f"{path.name} is not an .npz of plain arrays: store text with dtype str, not object"
        ) from None
    if missing := [key for key in ("x", "label", "subject") if key not in arrays]:
        raise UserError(f"{path.name} has no array {', '.join(map(repr, missing))}")
    x = arrays["x"]
    if x.ndim < 2 or x.dtype.kind not in "buif" or not np.isfinite(x).all():
        raise UserError(f"x in {path.name} must hold one array of finite numbers per clip")
    columns = {"dataset": np.full(len(x), name), "clip": np.arange(1, len(x) + 1), **arrays}
    wanted = ("dataset", "subject", "clip", "label")
    if uneven := [key for key in wanted if columns[key].shape != (len(x),)]:
        raise UserError(f"{uneven[0]} in {path.name} must hold one value for each of its {len(x)} clips")
    origins, subjects, clips, labels = (columns[key].astype(str).tolist() for key in wanted)
    usual = usual_spellings(subjects)
    entries = []
    for inputs, origin, subject, clip, label in zip(x, origins, subjects, clips, labels, strict=True):
        known = dataset_name(origin)
        person = subject_name(known, subject) if known else usual[subject]
        digest = hashlib.sha256(inputs.tobytes()).hexdigest()[:32]
        found = Clip(known or name, person, clip, class_name(label), precomputed=inputs, digest=digest)
        entries.append(Entry(replace(found, generated=origin.endswith(SYNTHETIC))))
    return Listing(Source(name, "precomputed inputs"), entries)
