"""A device that computes on the CPU, is as strict as an Apple GPU, and counts the waits for it."""

from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import torch
import torchgen
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")  # the one other device that every build of torch accepts
# Their results depend on the values, so the CPU has to wait for them.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "repeat_interleave"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Kernels().__torch_dispatch__(func, types, args, kwargs)

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __deepcopy__(self, memo):
        return self.clone()

    def numpy(self, force=False):
        if not force:
            raise TypeError("A tensor on a device reached numpy without being moved.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()


class Generator(torch.Generator):
    """It draws on the CPU, and says that it belongs to the device that it was made for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.used, self.waits = Counter(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        is_there, target = any(type(x) is OnDevice for x in tensors), kwargs.get("device")
        if not (is_there or target == DEVICE):
            return func(*args, **kwargs)

        indices = [x for x in args[1] if x is not None] if name in INDEXING else []
        may_stay = indices if type(args[0]) is OnDevice else []
        strays = [x for x in tensors if type(x) is not OnDevice and x.dim() > 0]
        if name not in ("_to_copy", "copy_") and {*map(id, strays)} - {*map(id, may_stay)}:
            raise RuntimeError(f"Tensors from two devices met in {func}.")
        is_leaving = target == torch.device("cpu") or (name == "copy_" and args[0].is_cpu)
        by_mask = any(type(x) is OnDevice and x.dtype == torch.bool for x in indices)
        self.waits += name in WAITING or is_leaving or by_mask
        self.used[func] += 1

        plain, options = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
        result = func(*plain, **options | ({"device": torch.device("cpu")} if target else {}))
        if is_leaving:
            return result
        result = tree_map_only(torch.Tensor, OnDevice, result)
        if not is_there or name.startswith(("_fused", "_foreach")):
            return result
        return return_and_correct_aliasing(func, args, kwargs, result)


class WithGenerator:
    def __getattr__(self, name):
        return Generator if name == "Generator" else getattr(torch, name)


class Renaming(TorchFunctionMode):
    """Takes "mps" for the pretend device, and gives it the data that `meta` would drop."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (torch._C._nn._parse_to, torch.Tensor.to):
            args = [DEVICE if isinstance(x, str) and x == "mps" else x for x in args]
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.new_tensor and type(args[0]) is OnDevice:
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if func is torch.Tensor.__setitem__ and type(args[0]) is OnDevice:
            if not isinstance(args[2], torch.Tensor):
                args = *args[:2], torch.tensor(args[2], dtype=args[0].dtype).to(DEVICE)
            if isinstance(args[1], list):
                args = args[0], torch.tensor(args[1], dtype=torch.long), args[2]
        return func(*args, **kwargs)


@contextmanager
def pretend_gpu():
    """Inside, `device=mps` works. Yields the record of what has run there."""
    with (
        mock.patch("torch.backends.mps.is_available", return_value=True),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        mock.patch("torch.optim.sgd._device_dtype_check_for_fused"),
        mock.patch("rlgrad.training.environments.check_fits"),  # which needs the real `meta`
        mock.patch("rlgrad.training.build.check_fits"),
        mock.patch("rlgrad.rollout.collector.torch", WithGenerator()),
        mock.patch("rlgrad.training.evaluation.torch", WithGenerator()),
        Renaming(),
        Kernels() as kernels,
    ):
        yield kernels


@cache
def operators():
    file = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def runs_on_mps(name):
    """By torch's own table. An operator with no list of kernels is built from others."""
    entry = operators()[name]
    backends = {backend.strip() for key in entry.get("dispatch", ()) for backend in key.split(",")}
    if "MPS" in backends or any(b.startswith("Composite") and "Nested" not in b for b in backends):
        return True
    delegate = entry.get("structured_delegate")
    return runs_on_mps(delegate) if delegate else not backends


def missing_on_mps(kernels):
    names = (func.name().removeprefix("aten::") for func in kernels.used)
    return sorted(name for name in names if not runs_on_mps(name))


class Recorder(TorchDispatchMode):
    """Notes each operator with its very tensors and Python values, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket.__name__ in WAITING or kwargs.get("device") == torch.device("cpu"):
            raise RuntimeError(f"{func} waits for the device.")
        result = func(*args, **kwargs)
        self.calls.append((func, args, kwargs, result))
        return result

    @torch.no_grad()
    def replay(self):
        """Each result is written to where it was when it was recorded."""
        for func, args, kwargs, recorded in self.calls:
            if func.is_view:
                continue
            plain, options = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
            result = func(*plain, **options | ({"device": "cpu"} if "device" in options else {}))
            for place, value in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if type(place) is OnDevice and not func._schema.is_mutable:
                    place.held.copy_(value)


@contextmanager
def pretend_graphs():
    """Inside, the pretend device has graphs. Yields the number of replays of each."""
    replays = Counter()

    def record(work, generators):
        with Recorder() as recorder:
            result = work()

        def replay():
            replays[recorder] += 1
            recorder.replay()

        return replay, result

    with mock.patch.multiple("rlgrad.replay.cuda", record=record, DEVICES=[DEVICE.type]):
        yield replays
