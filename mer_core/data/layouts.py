"""Finding a described dataset's clip folders, and telling which copy of it they are."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE, Description
from mer_core.data.footage import Footage, open_footage
from mer_core.data.images import image_size
from mer_core.data.people import subject_name
from mer_core.data.sheets import is_sheet
from mer_core.data.videos import VIDEO_SUFFIXES
from mer_core.errors import UserError

_MAX_DEPTH = 10
_MAX_FOLDERS = 50_000
FLOW_FOLDER = "stsnet_whole_norm_u_v_os"  # in which CausalNet publishes the flow of MEGC2019's clips
_SKIPPED = ("non_micro", "depth", "__macosx")


@dataclass(frozen=True)
class Folder:
    """One clip's folder or video, or one whole recording, with all that its path tells."""

    path: Path
    root: Path  # of its copy of the dataset
    subject: str
    name: str  # empty for a recording that holds all of a subject's clips
    label: str
    onset: str


@dataclass(frozen=True)
class Copy:
    """One variant of a dataset on disk. It may be spread over several folders."""

    folders: list[Folder]
    camera: str
    cropped: bool

    @property
    def root(self) -> Path:
        return self.folders[0].root


@dataclass
class Tree:
    """What lies under a folder."""

    folders: dict[str, list[Folder]] = field(default_factory=lambda: defaultdict(list))  # by dataset
    sheets: list[Path] = field(default_factory=list)
    flow_folders: list[Path] = field(default_factory=list)


def explore(top: Path, descriptions: Mapping[str, Description] = CATALOGUE) -> Tree:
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
            if item.name.startswith(".") or item.name.lower() in _SKIPPED:
                continue
            if is_sheet(item.name) and item.is_file():
                tree.sheets.append(Path(item.path))
            elif item.name.lower() == FLOW_FOLDER:
                tree.flow_folders.append(Path(item.path))
            elif item.is_dir() or item.name.lower().endswith(VIDEO_SUFFIXES):
                # A user's own description has free names, and must not match the folders above it.
                matches = recognise(Path(item.path), descriptions, None if descriptions is CATALOGUE else top)
                for name, match in matches.items():
                    tree.folders[name].append(match)
                if not matches and item.is_dir() and depth < _MAX_DEPTH:
                    waiting.append((Path(item.path), depth + 1))
    return tree


def recognise(
    path: Path, descriptions: Mapping[str, Description] = CATALOGUE, within: Path | None = None
) -> dict[str, Folder]:
    """Return what this path would be in each dataset whose clips are named like it."""
    stem = path.with_suffix("") if path.suffix.lower() in VIDEO_SUFFIXES else path
    text = "/" + stem.relative_to(within).as_posix() if within else stem.as_posix()
    found = {}
    for name, description in descriptions.items():
        match = next(filter(None, (pattern.search(text) for pattern in description.patterns())), None)
        if not match or (within and path.is_dir() and any(each.is_dir() for each in os.scandir(path))):
            continue
        parts = match.groupdict()
        found[name] = Folder(
            path,
            root=path.parents[match[0].count("/") - 1],
            subject=subject_name(description, parts["subject"]) if "subject" in parts else "",
            name=parts.get("clip", "" if "recording" in parts else stem.name),
            label=description.label(parts.get("label", "")),
            onset=parts.get("onset", ""),
        )
    return found


def samples(folders: Sequence[Folder]) -> list[Footage]:
    """Return the frames of a few folders. Those that cannot be listed are reported with their clips."""
    found = []
    for folder in [folder for folder in folders if folder.path.is_dir()][:8]:
        with suppress(UserError):
            found.append(open_footage(folder.path))
    return found


def choose_copy(description: Description, folders: Sequence[Folder]) -> Copy:
    """Return the preferred variant among those present: cropped, then raw clips, recordings and videos."""
    by_root = defaultdict(list)
    for folder in folders:
        by_root[folder.root].append(folder)
    copies, ranks = {}, {}
    for root, own in by_root.items():
        own = [folder for folder in own if folder.path.is_dir()] or own  # a video may lie beside its frames
        some = samples(own)
        words = re.findall("[a-z]+", " ".join(root.parts[-2:]).lower())
        camera = next((word for word in reversed(words) if word in description.cameras), "")
        copies[root] = Copy(own, camera, _is_cropped(description, root, some))
        are_recordings = all(sample.numbers[0] <= 1 for sample in some) and not copies[root].cropped
        cameras = [*description.cameras, ""]
        ranks[root] = cameras.index(camera), not copies[root].cropped, not some, are_recordings

    roots = sorted(root for root, rank in ranks.items() if rank == min(ranks.values()))
    homes: dict[tuple[str, str, str], Path] = {}
    for folder in (folder for root in roots for folder in copies[root].folders):
        if (
            home := homes.setdefault((folder.subject, folder.name, folder.onset), folder.root)
        ) != folder.root:
            raise UserError(f"{home} and {folder.root} hold the same dataset: give the folder that you mean")
    first = copies[roots[0]]
    return Copy([folder for root in roots for folder in copies[root].folders], first.camera, first.cropped)


def _is_cropped(description: Description, root: Path, some: Sequence[Footage]) -> bool:
    """The description or the names must say so, and the frames must not be a camera's whole picture."""
    sizes = [size for sample in some if (size := image_size(sample.path / sample.names[0]))]
    if description.cropped:
        return description.raw_size not in sizes
    folders = " ".join(root.parts[-2:]).lower()
    named = any(sample.names[0].lower().startswith("reg_") for sample in some)
    named = named or bool(re.search(r"(?<!un)(?<!not.)(?<!no.)crop", folders))
    whole_pictures = any(size == description.raw_size or size[0] > 1.2 * size[1] for size in sizes)
    return named and not whole_pictures
