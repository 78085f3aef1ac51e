"""How and where work is run. None of it is part of a key."""

import platform
import shutil
import subprocess
import sys
from functools import cache

import loky
import psutil
from pydantic import Field, PositiveInt

from mer_core.errors import UserError
from mer_core.settings import Settings

_BYTES_PER_WORKER = 1.5e9


class Execution(Settings):
    workers: PositiveInt | None = None  # by default, as many as cores and memory allow, or one per GPU
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    scheduler: str | None = None  # a Dask scheduler's address
    stack: PositiveInt | None = None  # folds that a worker trains as one; by default many on CUDA, else one

    def find_device(self) -> str:
        if self.scheduler:
            from mer_core.evaluation.cluster import cluster_device

            return cluster_device(self.scheduler, self.device)
        return local_device(self.device)

    def processors(self, model_bytes: int = 0) -> int:
        affordable = int(psutil.virtual_memory().total // (_BYTES_PER_WORKER + model_bytes))
        return self.workers or max(1, min(loky.cpu_count(only_physical_cores=True), affordable))

    def local_slots(self, model_bytes: int) -> list[str]:
        """Each worker's device on this machine."""
        if (device := self.find_device()) == "cpu":
            return [device] * self.processors(model_bytes)
        if device != "cuda":
            return [device] * (self.workers or 1)
        import torch

        gpus = torch.cuda.device_count()
        return [f"cuda:{worker % gpus}" for worker in range(self.workers or gpus)]


@cache
def local_device(choice: str) -> str:
    if choice == "cpu" or (choice == "auto" and not _has_nvidia_gpu()):
        return "cpu"  # without the seconds that importing torch takes
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if choice == "auto":
        if not gpus:
            why = f"finds no device for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
            print(f"This machine has a GPU, but training will use the CPU: torch {why}.", file=sys.stderr)
        return "cuda" if gpus else "cpu"
    usable = int(torch.backends.mps.is_available()) if choice == "mps" else gpus
    if (torch.device(choice).index or 0) >= usable:
        raise UserError(f"torch cannot use the device {choice} here")
    return choice


def _has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool) and b"GPU " in subprocess.run([str(tool), "-L"], capture_output=True).stdout


def hardware(device: str = "cpu") -> str:
    if device.startswith("cuda"):
        import torch

        return torch.cuda.get_device_name(device)
    from llvmlite.binding import get_host_cpu_name

    kind = "GPU" if device == "mps" else "CPU"
    return f"{platform.system()} {platform.machine()} {kind} ({get_host_cpu_name()})"
