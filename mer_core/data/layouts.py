"""Recognising the licensed datasets by the names of their clip folders."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mer_core.data.footage import VIDEO_SUFFIXES, open_footage
from mer_core.data.names import plain, subject_name
from mer_core.data.sheets import SHEET_SUFFIXES
from mer_core.errors import UserError

_MAX_DEPTH = 10
_MAX_FOLDERS = 50_000

# How the path of a clip ends, in lower case.
_CLIP_PATHS = [
    ("casme2", r"(?P<subject>(?:sub)?\d+)/(?P<name>ep\d[^/.]*)(?:\.\w+)?"),
    (
        "smic",
        r"(?P<subject>s\d+)/(?:micro/)?(?P<label>negative|positive|surprise)/(?P<name>s\d+_[^/.]+)(?:\.\w+)?",
    ),
    ("samm", r"(?P<subject>\d+)/(?P<name>\d+_\d+_\d+)"),
    ("casme3", r"(?P<subject>spno\.?\d+)_(?P<name>[a-z]_\d+)"),
    ("casme3", r"(?P<subject>spno\.?\d+)/(?P<name>[a-z])/color"),
]
_CLIP_PATTERNS = [(dataset, re.compile(f"/{ending}$", re.IGNORECASE)) for dataset, ending in _CLIP_PATHS]


@dataclass(frozen=True)
class Folder:
    """One clip's folder or video, or one whole recording."""

    path: Path
    subject: str
    name: str
    label: str = ""


@dataclass(frozen=True)
class Variant:
    name: str
    cropped: bool
    holds: Literal["clip", "recording"]
    rank: int  # where a download has several, the lowest is read
    camera: str = ""  # SMIC's


@dataclass
class Tree:
    """What lies under a folder."""

    copies: dict[str, dict[Path, list[Folder]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    sheets: list[Path] = field(default_factory=list)


def is_sheet(name: str) -> bool:
    return name.lower().endswith(SHEET_SUFFIXES) and not name.startswith((".", "~$"))


def explore(top: Path) -> Tree:
    """Walk down to the clip folders, and never into them."""
    tree, waiting, seen = Tree(), [(top, 0)], set()
    while waiting:
        folder, depth = waiting.pop()
        if (real := folder.resolve()) in seen or not os.access(folder, os.R_OK):
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise UserError(f"{top} holds over {_MAX_FOLDERS:,} folders: give the dataset's own folder")
        for item in sorted(os.scandir(folder), key=lambda item: item.name):
            if item.name.lower().startswith((".", "__macosx")) or item.name.lower() in ("non_micro", "depth"):
                continue
            if item.is_dir() or item.name.lower().endswith(VIDEO_SUFFIXES):
                if known := recognise(Path(item.path)):
                    dataset, root, clip = known
                    tree.copies[dataset][root].append(clip)
                elif item.is_dir() and depth < _MAX_DEPTH:
                    waiting.append((Path(item.path), depth + 1))
            elif is_sheet(item.name):
                tree.sheets.append(Path(item.path))
    return tree


def recognise(path: Path) -> tuple[str, Path, Folder] | None:
    """If this is named like a licensed dataset's clip: the dataset, the root of its copy, and the clip."""
    for dataset, pattern in _CLIP_PATTERNS:
        if match := pattern.search(path.as_posix()):
            subject, label = (
                subject_name(dataset, match["subject"]),
                plain(match.groupdict().get("label", "")),
            )
            return dataset, path.parents[match[0].count("/") - 1], Folder(path, subject, match["name"], label)
    return None


def choose_copy(dataset: str, copies: dict[Path, list[Folder]]) -> tuple[Path, Variant, list[Folder]]:
    """The preferred variant among those present. One variant may be spread over several folders."""
    variants = {root: _variant(dataset, root, folders) for root, folders in copies.items()}
    best = min(variants.values(), key=lambda variant: variant.rank)
    roots = sorted(root for root, variant in variants.items() if variant == best)
    subjects = [subject for root in roots for subject in {folder.subject for folder in copies[root]}]
    if len(subjects) > len(set(subjects)):
        raise UserError(
            f"{' and '.join(map(str, roots))} hold the same dataset: give the folder that you mean"
        )
    folders = [folder for root in roots for folder in copies[root]]
    if dataset == "casme2" and any(folder.path.is_dir() for folder in folders):
        folders = [
            folder for folder in folders if folder.path.is_dir()
        ]  # some copies keep each video beside its frames
    return roots[0], best, folders


def _variant(dataset: str, root: Path, folders: list[Folder]) -> Variant:
    """Told from the frames' names and numbers, since users rename folders."""
    samples = []
    for folder in [folder for folder in folders if folder.path.is_dir()][:8]:
        try:
            samples.append(open_footage(folder.path))
        except UserError:
            continue  # reported with its clip
    cropped = any(sample.names[0].lower().startswith("reg_") for sample in samples)
    if dataset == "smic":
        words = re.findall("[a-z]+", " ".join(root.parts[-2:]).lower())
        camera = next((word.upper() for word in reversed(words) if word in ("hs", "vis", "nir")), "")
        rank = 2 * ["HS", "VIS", "NIR", ""].index(camera) + (not cropped)
        return Variant(f"{camera} {'cropped' if cropped else 'raw'}".strip(), cropped, "clip", rank, camera)
    if cropped:
        return Variant("cropped", True, "clip", 0)
    if not samples and not folders[0].path.is_dir():
        return Variant("compressed videos", False, "recording", 3)
    from_the_start = dataset == "casme2" and all(sample.numbers[0] <= 1 for sample in samples)
    if from_the_start or folders[0].path.name.lower() == "color":
        return Variant("whole recordings", False, "recording", 2)
    return Variant("raw, onset to offset", False, "clip", 1)
