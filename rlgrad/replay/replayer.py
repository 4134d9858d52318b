"""Deciding which calls are replayed, and checking each replay against the plain call.

A replay on a CPU rounds differently from torch. For a run to resume exactly, the choice therefore
depends only on the step count, on the arguments' shapes, and on `Replayer.state_dict`.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rlgrad.replay import cuda, networks, python_state
from rlgrad.replay.tape import KEEPS_A_TENSOR, NotReplayableError, Tape
from rlgrad.replay.trees import Builder, builder, flatten, tensors_in
from rlgrad.system.text import warn

FIRST_STEP = 2048  # on a CPU. A shorter run would not win the time for recording back.
_GPU_WARM_UP = 2  # plain calls, which make the optimizer's state and let libraries choose kernels
_MAX_SHAPES = 4  # for each function, since every program takes time to make and keeps its memory
_TOLERANCE = 0.02  # of a result's size: sums come in another order, and a sample may cross a kink
_NOISE = 1e-4  # in a result that is nearly zero, such as the first log ratios
_CHANGES_PYTHON = "it changes Python's state, such as a counter, a list or a generator"
_ROUNDING = 1e-5  # of a tensor that is changed in place
_Deferrer = Callable[[Callable[[], None], Iterable[Tensor]], None]


class Replayer:
    """The recordings of the functions that use one network.

    Args:
        network: whose tensors the functions read where they lie.
        device: where they compute.
        mode: `auto` checks each replay against the plain call, `True` trusts it and starts at the
            first step, and `False` leaves every call plain.
    """

    def __init__(
        self, network: nn.Module, device: torch.device, mode: bool | Literal["auto"] = "auto"
    ) -> None:
        self.network = network
        self.device = device
        self.is_gpu = device.type in cuda.DEVICES
        self.verifies = mode == "auto"
        self.first_step = FIRST_STEP if self.verifies and not self.is_gpu else 0
        self.has_foreign_network = bool(mode) and networks.is_foreign(network)
        self.reason: str | None = None  # why no function at all is replayed
        if not mode:
            self.reason = "device.replay is off"
        elif not (self.is_gpu or device.type == "cpu"):
            self.reason = f"there is no replay on {device.type}"
        elif not (self.is_gpu or networks.gains_on_a_cpu(network)):
            self.reason = "on a CPU this kind of network gains nothing"
        self.is_active = False
        self.is_busy = False  # with one function, so that those which it calls are plain
        self.updates = 0
        self.functions: dict[str, Replayed] = {}
        self.refusals: dict[str, str] = {}  # why a function could not be replayed, by its name
        # Of each function's tape, by its shapes. Empty for shapes that have not been recorded yet.
        self.digests: dict[str, dict[str, str]] = {}
        self._layout: list[Any] = []
        self._on_defer: _Deferrer | None = None

    @property
    def is_recording(self) -> bool:
        """Whether `defer` would put a call off."""
        return self._on_defer is not None

    def begin_update(self, steps: int) -> None:
        """Note that an update's rollout begins, after this many steps of the run."""
        self.is_active = self.reason is None and steps >= self.first_step
        self.updates += 1
        if self.is_active and (layout := networks.layout(self.network)) != self._layout:
            self._layout = layout
            for function in self.functions.values():
                function.forget()

    def wrap(self, name: str, function: Callable[..., Any], **options: Any) -> "Replayed":
        """Return the replayed form of a function. The options are those of `Replayed`."""
        self.functions[name] = Replayed(self, name, function, **options)
        return self.functions[name]

    def defer(self, call: Callable[[], None], changed: Iterable[Tensor]) -> None:
        """Put a call that stays in Python off until the function that is being recorded has ended.

        It then follows each replay too. `changed` are the tensors that it changes.
        """
        assert self._on_defer is not None
        self._on_defer(call, changed)

    @contextmanager
    def busy(self, on_defer: _Deferrer | None = None) -> Iterator[None]:
        """Keep every call plain meanwhile, and hand the deferred ones to `on_defer`."""
        self.is_busy = True
        self._on_defer = on_defer
        try:
            yield
        finally:
            self.is_busy = False
            self._on_defer = None

    def state_dict(self) -> dict[str, Any]:
        """Return what decides, besides the step count, which calls are replayed."""
        digests = {name: dict(by_shapes) for name, by_shapes in self.digests.items()}
        return {"system": self._system(), "refusals": dict(self.refusals), "digests": digests}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Go on from a saved state, unless that is from another device or version of torch."""
        if state and state["system"] == self._system():
            self.refusals = dict(state["refusals"])
            self.digests = {name: dict(by_shapes) for name, by_shapes in state["digests"].items()}

    def _system(self) -> str:
        return f"{self.device.type} {torch.__version__} {self.verifies}"


@dataclass
class _Recording:
    """All that belongs to one function with one set of shapes."""

    key: str
    plain_calls: int  # that are still to come
    program: Any = None
    build: Builder = next
    deferred: list[Callable[[], None]] = field(default_factory=list)
    checked_at: int = -1  # the update in which its tape was last compared
    watched: list[Any] = field(default_factory=list)  # the Python state at that time
    # On a GPU: the last plain call's arguments, and the positions of those that have ever moved.
    previous: Sequence[Tensor] = ()
    moving: set[int] = field(default_factory=set)


class Replayed:
    """A function that is replayed where it can be, and called plainly otherwise.

    All that changes between calls must be a tensor: an argument, or one that stays in place.

    Args:
        owners: the objects whose Python state the function must leave alone.
        is_foreign: whether it runs a user's code, which may read Python values that change. Its
            operators are then compared with the recorded ones once in each update.
        watched: objects of such code. A change in one leads to a comparison at the next call.
        is_periodic: if false, only such a change does, since a comparison would cost too much.
        copies_results: if false, the next call may overwrite a result.
    """

    def __init__(
        self,
        replayer: Replayer,
        name: str,
        function: Callable[..., Any],
        owners: Sequence[Any] = (),
        is_foreign: bool = False,
        watched: Sequence[Any] = (),
        is_periodic: bool = True,
        copies_results: bool = True,
    ) -> None:
        self.function = function
        self.replays = 0
        self._ruled_out: str | None = None
        self._replayer = replayer
        self._name = name
        self._owners = [replayer.network, *owners, *watched]
        self._is_rechecked = replayer.verifies and (is_foreign or replayer.has_foreign_network)
        self._watched = watched
        self._copies_results = copies_results
        self._is_periodic = is_periodic
        self._recordings: dict[Any, _Recording] = {}

    @property
    def reason(self) -> str | None:
        """Why the function is never replayed, if that is so."""
        replayer = self._replayer
        return replayer.reason or self._ruled_out or replayer.refusals.get(self._name)

    @property
    def is_plain(self) -> bool:
        """Whether the next call is sure to be a plain one."""
        replayer = self._replayer
        return not replayer.is_active or replayer.is_busy or self.reason is not None

    def rule_out(self, reason: str) -> None:
        """Keep the function plain, for a reason that is known without trying."""
        self._ruled_out = self._ruled_out or reason

    def forget(self) -> None:
        """Drop the programs, so that the next call records anew."""
        for recording in self._recordings.values():
            recording.program = None

    def __call__(self, *arguments: Any) -> Any:
        """Return the function's result."""
        if self.is_plain:
            return self.function(*arguments)
        tensors: list[Tensor] = []
        outline = flatten(arguments, tensors) if arguments else ()
        recording = self._recordings.get(outline) or self._admit(outline)
        if recording is None:
            return self.function(*arguments)
        if self._warms_up(recording, tensors):
            with self._replayer.busy():
                return self.function(*arguments)
        if recording.program is None or (self._is_rechecked and self._is_due(recording)):
            return self._record(recording, arguments, tensors)
        return self._finish(recording, recording.program(tensors))

    def _admit(self, outline: Any) -> _Recording | None:
        """Begin a recording for new shapes, unless the function has had too many."""
        key = _hash(outline)
        digests = self._replayer.digests.setdefault(self._name, {})
        if key not in digests and len(digests) >= _MAX_SHAPES:
            return None
        # A run's first call with these shapes is plain: it may fill caches, or be the only one.
        plain_calls = _GPU_WARM_UP if self._replayer.is_gpu else int(key not in digests)
        digests.setdefault(key, "")
        return self._recordings.setdefault(outline, _Recording(key, plain_calls))

    def _warms_up(self, recording: _Recording, tensors: list[Tensor]) -> bool:
        """Return whether this call must be plain. On a GPU, note which arguments have moved."""
        if self._replayer.is_gpu:
            for index, (old, new) in enumerate(zip(recording.previous, tensors, strict=False)):
                if cuda.address(old) != cuda.address(new):
                    recording.moving.add(index)
            recording.previous = tensors if recording.plain_calls else ()
            if recording.program and (moved := recording.program.moved(tensors)):
                recording.moving.update(moved)
                recording.program = None
        if not recording.plain_calls:
            return False
        recording.plain_calls -= 1
        return True

    def _is_due(self, recording: _Recording) -> bool:
        if self._is_periodic and recording.checked_at != self._replayer.updates:
            return True
        return bool(self._watched) and python_state.snapshot(self._watched) != recording.watched

    def _finish(self, recording: _Recording, results: list[Tensor]) -> Any:
        self.replays += 1
        for call in recording.deferred:
            call()
        return recording.build(
            map(Tensor.clone, results) if self._copies_results else iter(results)
        )

    def _record(self, recording: _Recording, arguments: Any, tensors: list[Tensor]) -> Any:
        """Make a plain call on a tape. If a replay can stand in for it, undo it and replay."""
        replayer = self._replayer
        if not replayer.is_gpu:  # with a storage each, they are told apart even if they overlap
            tensors = [torch.from_dlpack(x.detach()) if x.numel() else x.clone() for x in tensors]  # type: ignore[attr-defined]
            arguments = builder(arguments)(iter(tensors))
        tape, result = self._tape(arguments, tensors)
        is_resumed = recording.program is None and replayer.digests[self._name][recording.key]
        if is_resumed and tape.refusal in (KEEPS_A_TENSOR, _CHANGES_PYTHON):
            tape.undo()  # it has only filled a cache that the run had filled before it stopped
            tape, result = self._tape(arguments, tensors)
        try:
            self._check(recording, tape, result)
            if recording.program is None:
                replayed = self._compile(recording, tape, arguments, result)
            else:
                recording.program.follow(tape)
                tape.undo()
                replayed = recording.program(tensors)
        except NotReplayableError as error:
            replayer.refusals[self._name] = str(error)
            self._recordings.clear()
            for call in tape.deferred:
                call()
            return result
        recording.build = builder(result)
        recording.deferred = tape.deferred
        return self._finish(recording, replayed)

    def _tape(self, arguments: Any, tensors: list[Tensor]) -> tuple[Tape, Any]:
        tape = Tape(tensors, self._replayer.device)
        before = python_state.snapshot(self._owners), python_state.global_generators()
        try:
            with self._replayer.busy(tape.defer):
                result = tape.run(self.function, *arguments)
        except Exception as error:
            tape.undo()
            tape.deferred.clear()
            tape.refusal = f"it failed while it was recorded: {_first_line(error)}"
        if not tape.has_ended:  # an error of the function's own comes again, and without the tape
            return tape, self.function(*arguments)
        if before != (python_state.snapshot(self._owners), python_state.global_generators()):
            tape.refuse(_CHANGES_PYTHON)
        return tape, result

    def _check(self, recording: _Recording, tape: Tape, result: Any) -> None:
        """Refuse a tape that is unfit, or that differs from the first one of a user's code."""
        if tape.refusal:
            raise NotReplayableError(tape.refusal)
        digests = self._replayer.digests[self._name]
        if not self._is_rechecked:
            digests[recording.key] = "trusted"
            return
        digest = _hash((tape.summary(), flatten(result, [])))
        if digests[recording.key] not in ("", digest):
            raise NotReplayableError("it depends on a Python value that changes")
        if digests[recording.key]:  # so the very first tape is compared with the very next call
            recording.checked_at = self._replayer.updates
        digests[recording.key] = digest
        recording.watched = python_state.snapshot(self._watched)

    def _compile(
        self, recording: _Recording, tape: Tape, arguments: Any, result: Any
    ) -> list[Tensor]:
        """Make the program and return its first results. A failure leaves the plain call's."""
        replayer = self._replayer
        expected = [tensor.clone() for tensor in tensors_in(result)]
        changes = [(x, past, x.clone()) for x, past in tape.overwritten.values()]
        states = [(generator, generator.get_state()) for generator, _ in tape.generators.values()]
        try:
            tape.undo()
            program = self._program(recording, tape, arguments)
            tape.undo()  # making a CUDA graph runs the function
            replayed: list[Tensor] = program(tensors_in(arguments))
            if replayer.verifies and not _matches(replayed, expected, changes):
                raise NotReplayableError("its replay gave another result")
        except Exception as error:  # the plain call has worked, so no failure here may end a run
            for tensor, _, plain in changes:
                tensor.copy_(plain)
            for generator, state in states:
                generator.set_state(state)
            if replayer.is_gpu:
                warn(f"No CUDA graph for {self._name}, which is slower: {_first_line(error)}")
            raise NotReplayableError(_first_line(error)) from None
        recording.program = program
        return replayed

    def _program(self, recording: _Recording, tape: Tape, arguments: Any) -> Any:
        replayer = self._replayer
        if not replayer.is_gpu:
            from rlgrad.replay.cpu import CpuProgram  # a short run never loads ONNX Runtime

            return CpuProgram(tape)
        tensors = tensors_in(arguments)
        stays = [index not in recording.moving for index in range(len(tensors))]
        build = builder(arguments)
        with replayer.busy(lambda call, changed: None):  # the tape has the deferred calls already
            return cuda.CudaProgram(tape, lambda x: self.function(*build(iter(x))), tensors, stays)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def _hash(value: Any) -> str:
    """Return a hash that another process would get too."""
    text = re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _matches(
    replayed: list[Tensor], expected: list[Tensor], changes: list[tuple[Tensor, Tensor, Tensor]]
) -> bool:
    """Return whether the results, and the changes made in place, are those of the plain call."""
    verdicts = []
    for result, plain in zip(replayed, expected, strict=True):
        allowed = _TOLERANCE * _distance(plain, None) + _NOISE * plain.numel() ** 0.5
        verdicts.append(_distance(result, plain) <= allowed)
    for tensor, past, plain in changes:
        allowed = _TOLERANCE * _distance(plain, past) + _ROUNDING * (1 + _distance(plain, None))
        verdicts.append(_distance(tensor, plain) <= allowed)
    return not verdicts or bool(torch.stack(verdicts).all())


def _distance(a: Tensor, b: Tensor | None) -> Tensor:
    """Return the norm of a - b, in which any value that is not finite is a large one."""
    large = 1e12

    def finite(x: Tensor) -> Tensor:
        return x.detach().float().nan_to_num(large).clamp(-large, large)

    difference = finite(a) if b is None else finite(a) - finite(b)
    return difference.square().sum().sqrt()
