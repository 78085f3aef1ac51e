"""An .npz of ready-made inputs: x, label and subject, and optionally dataset, clip and action_units."""

import hashlib
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from mer_core.data.catalogue import SYNTHETIC
from mer_core.data.cells import Cells, as_values, is_missing
from mer_core.data.clips import Clip
from mer_core.data.dataset import Source
from mer_core.data.entries import Entry, Listing, parse_units
from mer_core.data.names import class_name, plain
from mer_core.data.people import identify
from mer_core.data.sheets import refuse_slips
from mer_core.errors import UserError

_ARRAYS = ("x", "label", "subject", "dataset", "clip", "action_units")


def list_precomputed(path: Path, name: str) -> Listing:
    try:
        with np.load(path) as archive:
            arrays = {plain(key): archive[key] for key in archive}
    except ValueError, TypeError, EOFError, BadZipFile:
        raise UserError(
            f"{path.name} is not an .npz of plain arrays: store text with dtype str, not object"
        ) from None
    if missing := [key for key in ("x", "label", "subject") if key not in arrays]:
        raise UserError(f"{path.name} has no array {', '.join(map(repr, missing))}")
    x = arrays["x"]
    if x.ndim < 2 or x.dtype.kind not in "buif" or not np.isfinite(x).all():
        raise UserError(f"x in {path.name} must hold one array of finite numbers per clip")

    def column(key: str, default: list[str], may_be_empty: bool = False) -> list[str]:
        if key not in arrays:
            return default
        texts = [text.strip() for text in _texts(arrays[key], f"{key} in {path.name}", len(x))]
        gaps = [str(at) for at, text in enumerate(texts) if is_missing(text)]
        if gaps and not may_be_empty:
            raise UserError(f"{key} in {path.name} has missing values, at positions {', '.join(gaps[:10])}")
        return texts

    origins, units = column("dataset", [""] * len(x)), column("action_units", [""] * len(x), True)
    names, labels = column("clip", [str(at + 1) for at in range(len(x))]), column("label", [])
    datasets = [origin.removesuffix(SYNTHETIC) for origin in origins]
    people, findings = identify(name, datasets, column("subject", []))
    others = {
        key: as_values(column(key, [], may_be_empty=True))
        for key, values in arrays.items()
        if key not in _ARRAYS and values.shape == (len(x),)
    }
    refuse_slips(path.name, {key: (key,) for key in _ARRAYS}, arrays, others)
    entries = []
    for at, inputs in enumerate(x):
        try:
            coded = parse_units(units[at])
        except UserError as error:
            raise UserError(f"{path.name}, position {at}: {error}") from None
        clip = Clip(
            *people[at],
            names[at],
            class_name(labels[at]),
            units=coded,
            columns=Cells({key: values[at] for key, values in others.items()}),
            generated=origins[at].endswith(SYNTHETIC),
        )
        entries.append(Entry(holding(clip, inputs)))
    return Listing(Source(name, "precomputed inputs"), entries, findings)


def holding(clip: Clip, inputs: np.ndarray) -> Clip:
    """Return the clip with these inputs in place of footage."""
    digest = hashlib.sha256(f"{inputs.shape} {inputs.dtype}".encode() + inputs.tobytes()).hexdigest()[:32]
    values = hashlib.sha256(inputs.astype(np.float32).tobytes()).hexdigest()[:16]  # equal in any type
    return replace(clip, precomputed=inputs, digest=digest, prints=frozenset([values]))


def _texts(values: np.ndarray, where: str, clips: int) -> list[str]:
    if values.shape != (clips,):
        raise UserError(f"{where} must hold one value for each of its {clips} clips")
    if values.dtype.kind == "f":  # pandas stores whole numbers so, once a column has had a gap
        return [str(int(value)) if value.is_integer() else str(value) for value in values.tolist()]
    try:
        return (np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)).tolist()
    except UnicodeDecodeError:
        raise UserError(f"{where} holds bytes that are not UTF-8: store text with dtype str") from None
