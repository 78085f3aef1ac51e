"""How and where work is run. None of it changes a result's key."""

import platform
import shutil
import subprocess
import sys
from functools import cache

import loky
import psutil
from pydantic import Field, NonNegativeInt, PositiveInt

from mer_core import deferred
from mer_core.errors import UserError
from mer_core.run import dask_client
from mer_core.settings import Settings

_BYTES_PER_WORKER = 1.5e9


class Keep(Settings):
    """Which weights stay in the store. One fold's ViT-L is 1.3 GB."""

    variants: tuple[str, ...] = ("dual-branch", "directed", "madfn")  # the params' methods, or rows by name
    folds: tuple[str, ...] = ()  # by held-out dataset/subject; by default five a dataset, or all if small
    pretraining: bool = False  # else a pre-trained parent goes once its folds have finished


class Execution(Settings):
    workers: NonNegativeInt | None = None  # by default one per core or GPU; 0 is the calling process
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    scheduler: str | None = None  # a Dask scheduler's address
    stack: PositiveInt | None = None  # folds that a worker trains as one network
    keep: Keep = Keep()
    dry_run: bool = False

    def find_device(self) -> str:
        if not self.scheduler:
            return local_device(self.device)
        devices = set(dask_client.on_each_worker(self.scheduler, local_device, self.device))
        return devices.pop() if len(devices) == 1 else "cpu"

    def has_bfloat16(self) -> bool:
        if not (device := self.find_device()).startswith("cuda"):
            return False
        if self.scheduler:
            return all(dask_client.on_each_worker(self.scheduler, deferred.training.has_bfloat16, device))
        return deferred.training.has_bfloat16(device)

    def processors(self, model_bytes: int = 0) -> int:
        if self.workers is not None:
            return max(1, self.workers)
        affordable = int(psutil.virtual_memory().total // (_BYTES_PER_WORKER + model_bytes))
        return max(1, min(_cores(), affordable))

    def local_slots(self, device: str, model_bytes: int) -> list[str]:
        """Return each worker's device on this machine."""
        if device == "cpu":
            return [device] * self.processors(model_bytes)
        gpus = _usable_gpus() if device == "cuda" else [device]
        return [gpus[worker % len(gpus)] for worker in range(self.workers or len(gpus))]


@cache
def _cores() -> int:
    return loky.cpu_count(only_physical_cores=True)


@cache
def local_device(choice: str) -> str:
    if choice == "cpu" or (choice == "auto" and not _has_nvidia_gpu()):
        return "cpu"  # without the seconds that importing torch takes
    if choice in ("auto", "cuda") and _usable_gpus():
        return "cuda"
    problem = _problem_with("cuda" if choice == "auto" else choice)
    if choice == "auto":
        print(f"This machine has a GPU, but training will use the CPU: {problem}", file=sys.stderr)
        return "cpu"
    if problem:
        raise UserError(f"torch cannot use the device {choice} here: {problem}")
    return choice


def _usable_gpus() -> list[str]:
    gpus = [f"cuda:{number}" for number in range(deferred.torch.cuda.device_count())]
    return [gpu for gpu in gpus if not _problem_with(gpu)]


@cache
def _problem_with(device: str) -> str:
    """Try one operation. torch also lists cards for which it has no kernels, such as the V100."""
    try:
        (deferred.torch.ones(2, device=device) + 1).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return ""


def _has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool) and b"GPU " in subprocess.run([str(tool), "-L"], capture_output=True).stdout


def hardware(device: str = "cpu") -> str:
    if device.startswith("cuda"):
        return deferred.torch.cuda.get_device_name(device)
    kind = "GPU" if device == "mps" else "CPU"
    return f"{platform.system()} {platform.machine()} {kind} ({deferred.llvm.get_host_cpu_name()})"
