"""Watching one plain call: its operators, the memory that it touches, and how to undo it."""

import gc
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rlgrad.replay.trees import tensors_in

KEEPS_A_TENSOR = "it keeps a tensor that it has computed"
_READERS = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "__repr__"}
_SCALAR_READERS = {"_local_scalar_dense", "equal", "is_nonzero", "allclose"}
_SEARCHES = {"nonzero", "masked_select", "_unique2", "unique_consecutive"}
_READS_A_TENSOR = "it reads a tensor into Python or numpy"
# Batch norm changes these, although its schema does not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")


class NotReplayableError(Exception):
    """The reason why a function has to run plainly."""


class View(NamedTuple):
    """Where a tensor lies in a storage. A tape numbers the storages as it meets them."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Operator(NamedTuple):
    """What a tape needs to know about one of torch's operators."""

    name: str
    written: tuple[tuple[int, str], ...]  # the position and name of each argument that it changes
    is_view: bool
    is_random: bool
    is_factory: bool  # it reads no numbers of any tensor


class Call(NamedTuple):
    """One call of an operator, with a `View` in place of each tensor."""

    function: Any
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[View | None]
    constant: Tensor | None  # the result, if it depends on nothing


@cache
def describe(function: Any) -> Operator:
    """Return the facts that an operator's schema and tags hold."""
    name = function.overloadpacket.__name__
    arguments = function._schema.arguments
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(arguments)
        if (argument.alias_info and argument.alias_info.is_write)
        or (argument.name in _RUNNING_STATISTICS and "backward" not in name)
    )
    takes_tensors = any("Tensor" in str(argument.type) for argument in arguments)
    is_factory = not takes_tensors or name.startswith("new_") or name.endswith("_like")
    is_view = function.is_view or torch.Tag.inplace_view in function.tags or "unsafe_" in name
    is_view = is_view and "index" not in name
    is_random = torch.Tag.nondeterministic_seeded in function.tags
    return Operator(name, () if is_view else written, is_view, is_random, is_factory)


class _Reads(TorchFunctionMode):
    """Notices the ways out of torch that pass no operator."""

    def __init__(self, tape: "Tape") -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _READERS:
            self._tape.refuse(_READS_A_TENSOR)
        return func(*args, **(kwargs or {}))


class Tape(TorchDispatchMode):
    """The operators of one plain call, backward passes included.

    The call always runs to its end. If it cannot be replayed, `refusal` says why.
    """

    def __init__(self, arguments: Sequence[Tensor], device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self.results: list[View] = []
        self.refusal: str | None = None
        self.has_ended = False  # without an error
        self.externals: dict[int, Tensor] = {}  # one tensor of each storage that was there before
        self.overwritten: dict[View, tuple[Tensor, Tensor]] = {}  # external ones, and their past
        self.generators: dict[int, tuple[torch.Generator, Tensor]] = {}  # with their past states
        self.used: set[int] = set()  # the storages that reached an operator or the result
        self.deferred: list[Callable[[], None]] = []
        self._device = device
        self._numbers: dict[int, int] = {}
        # A weak reference frees the memory, but keeps the storage's identity from being reused.
        self._storages: list[StorageWeakRef] = []
        self._out_of_date: set[int] = set()  # the storages that a deferred call will change
        self.arguments = [self._view(tensor) for tensor in arguments]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first operator imports torch's compiler, which takes a second

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the function and return its result. The deferred calls are left to the caller."""
        with _Reads(self), self:
            result = function(*arguments)
        tensors = tensors_in(result)
        self.results = [self._view(tensor) for tensor in tensors]
        self.used.update(view.storage for view in self.results)
        if any(tensor.requires_grad for tensor in tensors):
            self.refuse("its result needs a gradient")
        if not self.refusal and self._has_survivors():
            gc.collect()
            if self._has_survivors():
                self.refuse(KEEPS_A_TENSOR)
        self.has_ended = True
        return result

    def refuse(self, reason: str) -> None:
        """Note that the call cannot be replayed. The first reason is kept."""
        self.refusal = self.refusal or reason

    def defer(self, call: Callable[[], None], changed: Iterable[Tensor]) -> None:
        """Put a call off until the function has ended, or until it touches one of `changed`."""
        self.deferred.append(call)
        self._out_of_date.update(self._view(tensor).storage for tensor in changed)

    def undo(self) -> None:
        """Put the external tensors and the generators back to what they were before the call."""
        for tensor, past in reversed(self.overwritten.values()):
            tensor.copy_(past)
        for generator, state in self.generators.values():
            generator.set_state(state)

    def summary(self) -> list[Any]:
        """Return the operators, their wiring, and every Python value that reached one."""
        summary: list[Any] = [self.results]
        for call in self.calls:
            summary.append((call.function.name(), call.args, call.kwargs))
            if call.constant is not None and not call.args:  # as from `torch.tensor`
                summary.append(call.constant.tolist())
        return summary

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.refusal and not self.deferred:
            return func(*args, **kwargs)
        operator = describe(func)
        is_literal = operator.name == "lift_fresh"  # `torch.tensor` and `torch.from_numpy`
        if is_literal and not args[0].untyped_storage().resizable():
            self.refuse("it takes a tensor from numpy")
        if operator.name in _SCALAR_READERS:
            self.refuse(_READS_A_TENSOR)
        viewed = [] if is_literal else [self._viewed(argument) for argument in args]
        named = {name: self._viewed(argument) for name, argument in kwargs.items()}
        for position, name in operator.written:
            for tensor in tensors_in(args[position] if position < len(args) else kwargs.get(name)):
                self._keep_past(tensor)
        if operator.is_random:
            self._keep_generator(kwargs.get("generator"))

        result = func(*args, **kwargs)
        if operator.is_random and tensors_in(result)[0].device.type != self._device.type:
            self.refuse("it draws random numbers on another device")
        if operator.name in _SEARCHES:
            self.refuse("its shapes depend on a tensor's numbers")
        outputs = result if isinstance(result, tuple | list) else [result]
        results = [self._view(x, is_new=True) if isinstance(x, Tensor) else None for x in outputs]
        is_constant = is_literal or (operator.is_factory and not operator.is_random)
        constant = result.clone() if is_constant and isinstance(result, Tensor) else None
        self.calls.append(Call(func, viewed, named, results, constant))
        return result

    def _viewed(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._viewed(item) for item in argument]
        if not isinstance(argument, Tensor):
            return argument
        view = self._view(argument)
        self.used.add(view.storage)
        if view.storage in self._out_of_date:
            self.refuse("it goes on with the weights after the optimizer's step")
            self._out_of_date.clear()
            with torch.no_grad():
                while self.deferred:
                    self.deferred.pop(0)()
        return view

    def _view(self, tensor: Tensor, is_new: bool = False) -> View:
        if tensor.layout != torch.strided:
            self.refuse("it uses a sparse tensor")
            return View(-1, tensor.dtype, (), (), 0)
        storage = tensor.untyped_storage()
        number = self._numbers.setdefault(storage._cdata, len(self._numbers))
        if number == len(self._storages):
            self._storages.append(StorageWeakRef(storage))
            if not is_new:
                self.externals[number] = tensor
                if tensor.device.type != self._device.type:
                    self.refuse("it uses a tensor on another device")
        offset = int(tensor.storage_offset())
        if number in self.externals:  # so that an argument may be any row of a larger tensor
            offset -= int(self.externals[number].storage_offset())
        return View(number, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def _keep_past(self, tensor: Tensor) -> None:
        view = self._view(tensor)
        if view.storage in self.externals and view not in self.overwritten:
            self.overwritten[view] = tensor.detach(), tensor.detach().clone()

    def _keep_generator(self, generator: torch.Generator | None) -> None:
        if generator is None and self._device.type == "cuda":
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator = generator or torch.default_generator
        if generator._cdata not in self.generators:  # type: ignore[attr-defined]
            self.generators[generator._cdata] = generator, generator.get_state()  # type: ignore[attr-defined]

    def _has_survivors(self) -> bool:
        """Return whether anything but the result still holds memory that the call made."""
        expected = {view.storage for view in self.results} | self.externals.keys()
        return any(
            not storage.expired() and number not in expected
            for number, storage in enumerate(self._storages)
        )
