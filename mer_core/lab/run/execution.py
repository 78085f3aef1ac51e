"""How and where work is run: devices, threads and progress bars. None of it changes a result's key."""

import json
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import loky
import psutil
from pydantic import Field, NonNegativeInt, PositiveInt
from threadpoolctl import ThreadpoolController
from tqdm import std

from mer_core.errors import UserError
from mer_core.lab import optional_library
from mer_core.lab.run.keys import version_key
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
        devices = set(on_each_worker(self.scheduler, local_device, self.device))
        return devices.pop() if len(devices) == 1 else "cpu"

    def has_bfloat16(self) -> bool:
        if not (device := self.find_device()).startswith("cuda"):
            return False
        from mer_core.training import has_bfloat16

        if self.scheduler:
            return all(on_each_worker(self.scheduler, has_bfloat16, device))
        return has_bfloat16(device)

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
    program = (
        "import json, sys, mer_core.lab.run.execution as e; print(json.dumps(e.try_devices(sys.argv[1])))"
    )
    done = subprocess.run([sys.executable, "-c", program, choice], capture_output=True, errors="replace")
    if done.returncode:
        return {choice: done.stderr.strip().rpartition("\n")[2] or "trying it ended in a crash"}
    return json.loads(done.stdout.splitlines()[-1])


def try_devices(choice: str) -> dict[str, str]:
    """Return what is wrong with this device, or with each card for "cuda", when it is given one operation.

    torch also lists cards for which it has no kernels, such as the V100.
    """
    import torch

    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    problems = dict.fromkeys(cards if choice == "cuda" and cards else [choice], "")
    for device in problems:
        try:
            (torch.ones(2, device=device) + 1).sum().item()
        except (RuntimeError, AssertionError) as error:
            problems[device] = str(error).strip().partition("\n")[0]
    return problems


def _has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool) and b"GPU " in subprocess.run([str(tool), "-L"], capture_output=True).stdout


def hardware(device: str = "cpu") -> str:
    from llvmlite.binding import get_host_cpu_name

    if device.startswith("cuda"):
        import torch

        return torch.cuda.get_device_name(device)
    kind = "GPU" if device == "mps" else "CPU"
    return f"{platform.system()} {platform.machine()} {kind} ({get_host_cpu_name()})"


CONNECT_SECONDS = 10


@cache
def _connect(address: str) -> Any:
    make_client = optional_library("distributed", extra="cluster").Client
    try:
        return make_client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise UserError(f"no Dask scheduler answers at {address}") from None


def client_of(address: str) -> Any:
    if _connect(address).status != "running":
        _connect.cache_clear()
    return _connect(address)


def vet(client: Any, workers: list[str]) -> None:
    """Refuse workers whose mer_core is missing or differs from ours."""

    def their_version() -> str:  # it is sent whole, so it runs where mer_core cannot be imported
        try:
            return import_module("mer_core.lab.run.keys").version_key()
        except ImportError:
            return ""

    for worker, theirs in client.run(their_version, workers=workers, on_error="ignore").items():
        if theirs != version_key():
            raise UserError(
                f"the worker {worker} lacks this version of mer_core: install it, and restart the workers"
            )


@cache
def on_each_worker(address: str, function: Callable[[str], Any], argument: str) -> list[Any]:
    """Return each worker's answer, after waiting for one to join."""
    if not (client := client_of(address)).nthreads():
        print(f"Waiting for a worker to join {address}", file=sys.stderr)
        client.wait_for_workers(1)
    vet(client, list(threads := client.nthreads()))
    if max(threads.values()) > 1:
        print("A worker process trains one fold at a time: use --nworkers N --nthreads 1.", file=sys.stderr)
    return list(client.run(function, argument).values())


_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"


def is_live() -> bool:
    """Return whether a person is at this notebook, as in JupyterLab and unlike under papermill."""
    if "IPython" not in sys.modules:
        return False
    kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None)
    # A batch runner says that it cannot answer `input()`.
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def progress_bar(description: str, total: float) -> Any:
    """Return a bar that stays silent for work that ends within a second."""
    if is_live():
        from tqdm.notebook import tqdm

        return tqdm(desc=description, total=total, bar_format=_LAYOUT, delay=1, smoothing=0)
    return std.tqdm(desc=description, total=total, bar_format=_LAYOUT, delay=1, smoothing=0, mininterval=1)


@lru_cache(maxsize=1)
def _thread_pools(modules_imported: int) -> ThreadpoolController:
    """Finding the libraries takes tens of milliseconds, and only an import can add one."""
    return ThreadpoolController()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Keep OpenCV and BLAS on the calling thread, because their own threads only get in the way of ours."""
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        cv2.setNumThreads(opencv_threads)


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a local worker does: with gradients, and with sums taken in the same order."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with serial_libraries(), torch.inference_mode(False):
            yield
    finally:
        torch.set_num_threads(threads)


def map_on_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], description: str, execution: Execution
) -> list[Result]:
    if execution.workers == 0:
        with serial_libraries():
            return list(map(work, items))
    with serial_libraries(), progress_bar(description, len(items)) as bar:
        pool, results = ThreadPoolExecutor(execution.processors()), []
        try:
            for result in pool.map(work, items):
                results.append(result)
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)
    return results
