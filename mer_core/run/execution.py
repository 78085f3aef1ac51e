"""How and where work is run. None of it changes a result's key."""

import json
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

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
        affordable = int(_memory_bytes() // (_BYTES_PER_WORKER + model_bytes))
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


def _memory_bytes(root: Path = Path("/")) -> int:
    """Return the machine's memory, or the smaller limit of a container or a Slurm job."""
    limits, own_groups = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in own_groups.read_text().splitlines() if own_groups.exists() else []:
        _, controller, group = line.split(":", 2)  # version 2 of cgroups names no controller
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in [Path(group), *Path(group).parents]:
            file = root / "sys/fs/cgroup" / controller / folder.relative_to("/") / name
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


@cache
def local_device(choice: str) -> str:
    if choice == "cpu" or (choice == "auto" and not _has_nvidia_gpu()):
        return "cpu"  # without the seconds that importing torch takes
    if choice in ("auto", "cuda") and _usable_gpus():
        return "cuda"
    problem = next(iter(_problems("cuda" if choice == "auto" else choice).values()))
    if choice == "auto":
        print(f"This machine has a GPU, but training will use the CPU: {problem}", file=sys.stderr)
        return "cpu"
    if problem:
        raise UserError(f"torch cannot use the device {choice} here: {problem}")
    return choice


def _usable_gpus() -> list[str]:
    return [gpu for gpu, problem in _problems("cuda").items() if not problem]


@cache
def _problems(choice: str) -> dict[str, str]:
    """Try the devices in a process that then ends. One that has used a card holds on to it."""
    program = "import json, sys, mer_core.run.execution as e; print(json.dumps(e.try_devices(sys.argv[1])))"
    done = subprocess.run([sys.executable, "-c", program, choice], capture_output=True, errors="replace")
    if done.returncode:
        return {choice: done.stderr.strip().rpartition("\n")[2] or "trying it ended in a crash"}
    return json.loads(done.stdout.splitlines()[-1])


def try_devices(choice: str) -> dict[str, str]:
    """Return what is wrong with this device, or with each card for "cuda", when it is given one operation.

    torch also lists cards for which it has no kernels, such as the V100.
    """
    cards = [f"cuda:{number}" for number in range(deferred.torch.cuda.device_count())]
    problems = dict.fromkeys(cards if choice == "cuda" and cards else [choice], "")
    for device in problems:
        try:
            (deferred.torch.ones(2, device=device) + 1).sum().item()
        except (RuntimeError, AssertionError) as error:
            problems[device] = str(error).strip().partition("\n")[0]
    return problems


def _has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool) and b"GPU " in subprocess.run([str(tool), "-L"], capture_output=True).stdout


def hardware(device: str = "cpu") -> str:
    if device.startswith("cuda"):
        return deferred.torch.cuda.get_device_name(device)
    kind = "GPU" if device == "mps" else "CPU"
    return f"{platform.system()} {platform.machine()} {kind} ({deferred.llvm.get_host_cpu_name()})"
