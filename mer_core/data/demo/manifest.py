"""How generated clips are told from real ones: by content, so real frames in a demo folder stay real."""

from collections.abc import Callable, Iterable
from pathlib import Path

_FILE = "SYNTHETIC.txt"
_NOTICE = "These clips were drawn by `mer demo`. They show no real person. Their digests follow."


def write_manifest(folder: Path, digests: Iterable[str]) -> None:
    (folder / _FILE).write_text("\n".join([_NOTICE, *digests, ""]), encoding="utf-8")


def is_generated(clip_path: Path, digest: Callable[[], str]) -> bool:
    """The digest is asked for only near a manifest: a long recording's takes a while."""
    manifests = (folder / _FILE for folder in clip_path.absolute().parents[:7])
    return any(file.is_file() and digest().encode() in file.read_bytes() for file in manifests)
