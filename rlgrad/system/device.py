"""What the machine has, and the device, precision and threads that suit a network."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch
from torch import nn

from rlgrad.errors import InputError
from rlgrad.system.processes import usable_cores

# Below this size a second thread costs more in hand-overs than it saves.
_PARAMETERS_WORTH_THREADS = 100_000
_MAX_AUTO_THREADS = 8
_WIDE = 256
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def cpu_name() -> str:
    """Return the CPU's model name."""
    return _cpu_info("model name") or platform.processor() or platform.machine()


def cpu_has_bf16() -> bool:
    """Return whether the CPU has bf16 instructions. Emulated bf16 is far slower than fp32."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_cpu_info("flags").split()))


def _is_faster_in_bf16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # On Intel only AMX gains: its AVX-512 bf16 is slower than its fp32.
    is_slow = _cpu_info("vendor_id") == "GenuineIntel" and "amx_bf16" not in _cpu_info("flags")
    return device == "cpu" and cpu_has_bf16() and not is_slow


def _cpu_info(key: str) -> str:
    """py-cpuinfo would add a second to every start."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def available_devices() -> list[str]:
    """Return the kinds of device that torch finds, fastest first."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [name for name, is_present in present.items() if is_present] + ["cpu"]


def check_device(name: str) -> None:
    """Raise `InputError` if the machine lacks this device."""
    present = available_devices()
    is_present = present != ["cpu"] if name == "gpu" else name in present
    if not (is_present or name == "auto"):
        others = " or ".join(f"device={other}" for other in present)
        raise InputError(
            f"device={name} was asked for, but torch {torch.__version__} finds no such GPU. "
            f"Use {others}."
        )


def choose_device(
    network: nn.Module, device: str, precision: str, num_envs: int = 1
) -> tuple[str, str]:
    """Return the device and the precision, with a choice in place of `auto` and `gpu`.

    A GPU's latency and casts to bf16 pay off only for a CNN, or a wide MLP on large batches.
    """
    sizes = (min(layer.weight.shape) for layer in network.modules() if type(layer) is nn.Linear)
    is_heavy = is_convolutional(network) or min(max(sizes, default=0), num_envs) >= _WIDE
    if device in ("auto", "gpu"):
        device = available_devices()[0] if device == "gpu" or is_heavy else "cpu"
    if precision == "tf32" and device != "cuda":
        raise InputError(
            f"device.precision=tf32 is a mode of NVIDIA's GPUs, and this run is on {device}. "
            "Use device=cuda, or device.precision=fp32."
        )
    if precision == "auto":
        precision = "bf16" if is_heavy and _is_faster_in_bf16(device) else "fp32"
    return device, precision


def choose_threads(network: nn.Module) -> int:
    """Return the number of threads that suits a network's size.

    A lookup table does not count, since a sample reads only a few of its rows.
    """
    layers = [layer for layer in network.modules() if not isinstance(layer, nn.EmbeddingBag)]
    weights = sum(p.numel() for layer in layers for p in layer.parameters(recurse=False))
    is_large = weights >= _PARAMETERS_WORTH_THREADS
    return min(usable_cores(), _MAX_AUTO_THREADS) if is_large else 1


def is_convolutional(network: nn.Module) -> bool:
    """Return whether a network has a 2D convolution."""
    return any(isinstance(layer, nn.Conv2d) for layer in network.modules())


def usable_memory() -> float:
    """Return the bytes that this process may use: the machine's, a container's or a Slurm job's."""
    limits = [psutil.virtual_memory().total]
    for file in _memory_limit_files():
        with suppress(OSError, ValueError):  # there is none, or it says "max"
            limits.append(int(file.read_text()))
    return float(min(limits))


def _memory_limit_files() -> Iterator[Path]:
    """Yield the limit of this process's control group and of each above it, in versions 2 and 1."""
    groups = {"": "/", "memory": "/"}  # by controller, of which version 2 names none
    with suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        own = PurePosixPath(groups[controller].lstrip("/"))
        for group in (own, *own.parents):
            yield _CGROUPS / controller / group / name


def gpu_memory(device: str) -> int:
    """Return the current GPU's memory in bytes."""
    if device == "cuda":
        return int(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)
    return int(torch.mps.recommended_max_memory())
