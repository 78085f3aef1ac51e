"""Downloading the two public sources with git, each at a pinned commit."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mer_core.errors import UserError
from mer_core.lab.files import require_empty, writing_to

_RECEIPT = "fetched-from.md"
# Give up on a connection that has stalled, and leave the files' bytes as they are.
_GIT = ("git", "-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=60", "-c", "core.autocrlf=false")


@dataclass(frozen=True)
class PublicSource:
    title: str
    address: str
    commit: str
    paths: tuple[str, ...]  # the repository's data, without its code
    elsewhere: str  # where the authors' own copy is


SOURCES = {
    "pedfe": PublicSource(
        "PEDFE",
        "https://github.com/ZikunFu/CSCI5730_GroupProj",
        "a09fcb98c60fe7132ec2ac52ac959ab135656fd0",
        ("data/PEDFE_set_clips", "data/Supplemental_Material_T1.csv", "data/combined_results.csv"),
        "The authors' own copy is at https://doi.org/10.17605/OSF.IO/CYNSX. "
        "Give a copy's folder as `make study PEDFE=DIR`",
    ),
    "flow": PublicSource(
        "MEGC2019's flow",
        "https://github.com/tony19980810/CausalNet",
        "7bdf163face030eeae4358fc7638cf538305acce",
        ("combined_3_class2_for_optical_flow.csv", "datasets/STSNet_whole_norm_u_v_os"),
        "That repository is its authors' own copy, which a browser can download too. "
        "Give a copy's folder as `make study FLOW=DIR`",
    ),
}


def fetch(source: PublicSource, folder: Path) -> bool:
    """Fill a new folder all at once, or not at all. Return False if it holds this very source already."""
    folder, receipt = folder.expanduser().resolve(), f"{source.address} at {source.commit}\n"
    if (folder / _RECEIPT).is_file() and (folder / _RECEIPT).read_text(encoding="utf-8") == receipt:
        return False
    require_empty(folder)
    with writing_to(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".mer-", dir=folder.parent) as scratch:
            (files := Path(scratch, "files")).mkdir()
            _check_out(source, Path(scratch, "git"), files)
            (files / _RECEIPT).write_text(receipt, encoding="utf-8")
            if folder.exists():
                folder.rmdir()
            files.rename(folder)
    return True


def _check_out(source: PublicSource, repository: Path, files: Path) -> None:
    def failed(cause: str) -> UserError:
        return UserError(f"cannot fetch {source.title} from {source.address}: {cause}\n{source.elsewhere}")

    if not shutil.which("git"):
        raise failed("git is not installed")
    steps = [
        ["init", "--quiet"],
        ["fetch", "--quiet", "--depth", "1", source.address, source.commit],
        ["checkout", "--quiet", source.commit, "--", *source.paths],
    ]
    # A repository that has gone would otherwise make git ask for a password.
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    for step in steps:
        command = [*_GIT, f"--git-dir={repository}", f"--work-tree={files}", *step]
        done = subprocess.run(command, cwd=files, env=environment, capture_output=True, errors="replace")
        if done.returncode:
            raise failed(done.stderr.strip().partition("\n")[0])
