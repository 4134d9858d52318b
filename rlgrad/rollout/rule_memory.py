"""Saving what a user's rule remembers, so that a run that imitates it can resume exactly."""

import hashlib
import inspect
import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch

from rlgrad.config.types import State

# All that a stored memory may name, besides the classes in the rule's own module.
_DATA_TYPES = {
    "builtins": {
        "bytearray",
        "complex",
        "dict",
        "float",
        "frozenset",
        "int",
        "list",
        "range",
        "set",
    },
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy.random._mt19937": {"MT19937"},
    "numpy.random._pcg64": {"PCG64"},
    "numpy.random._pickle": {"__bit_generator_ctor", "__generator_ctor", "__randomstate_ctor"},
    "numpy.random.bit_generator": {"SeedSequence", "__pyx_unpickle_SeedSequence"},
    "random": {"Random"},
    "torch._C": {"Generator"},
}


class _Variable(NamedTuple):
    value: Any
    assign: Callable[[Any], None]


class RuleMemory:
    """The state of a rule's instances: each one's `state_dict`, or else its changed variables.

    Those are its attributes, and the globals, closures and defaults of its code. One that has not
    changed since the rule was made, such as a table or a trained model, is never stored.
    """

    def __init__(self, rules: Sequence[Any]) -> None:
        self._rules = list({id(rule): rule for rule in rules}.values())
        self._modules = {_module_of(rule) for rule in self._rules}
        self._at_start = {name: _digest(v.value) for name, v in self._variables().items()}

    def state_dict(self) -> State:
        """Return the memory as tensors and plain data."""
        changed = {}
        is_whole = True
        for name, variable in self._variables().items():
            digest = _digest(variable.value)
            if digest is not None and digest == self._at_start.get(name):
                continue
            if digest is not None and self._can_restore(variable.value):
                changed[name] = variable.value
            else:
                is_whole = False
        pickled, tensors = _dump(changed)
        return {
            "own": [rule.state_dict() for rule in self._rules if _saves_itself(rule)],
            "variables": pickled,
            "tensors": tensors,
            "is_whole": is_whole,
        }

    def load_state_dict(self, state: State) -> bool:
        """Restore what was saved, and return whether that was all of the memory."""
        savers = [rule for rule in self._rules if _saves_itself(rule)]
        if len(savers) != len(state["own"]):  # the rule's code has changed
            return False
        for rule, own in zip(savers, state["own"], strict=True):
            rule.load_state_dict(own)
        try:
            changed = _DataUnpickler(state["variables"], state["tensors"], self._modules).load()
        except (pickle.UnpicklingError, AttributeError, EOFError):
            return False
        is_whole: bool = state["is_whole"]
        variables = self._variables()
        for name, value in changed.items():
            index, _, attribute = name.partition(".")
            if name in variables:
                variables[name].assign(value)
            elif index.isdecimal() and int(index) < len(self._rules):  # one that `reset` adds
                object.__setattr__(_owner(self._rules[int(index)]), attribute, value)
            else:
                is_whole = False
        return is_whole

    def _variables(self) -> dict[str, _Variable]:
        variables: dict[str, _Variable] = {}
        for index, rule in enumerate(self._rules):
            if not _saves_itself(rule):
                variables |= {f"{index}.{name}": v for name, v in _attributes(_owner(rule))}
        if self._rules and not _saves_itself(self._rules[0]):
            variables |= dict(_shared_variables(self._rules[0]))
        return variables

    def _can_restore(self, value: Any) -> bool:
        try:
            _DataUnpickler(*_dump(value), self._modules).load()
        except Exception:  # a user's class may raise anything
            return False
        return True


def _saves_itself(rule: Any) -> bool:
    """A torch module's `state_dict` has its weights, but not what it remembers."""
    has_methods = hasattr(rule, "state_dict") and hasattr(rule, "load_state_dict")
    return has_methods and not isinstance(rule, torch.nn.Module)


def _owner(rule: Any) -> Any:
    return rule.__self__ if inspect.ismethod(rule) else rule


def _module_of(rule: Any) -> str:
    return getattr(_owner(rule.func if isinstance(rule, partial) else rule), "__module__", "")


def _attributes(owner: Any) -> Iterator[tuple[str, _Variable]]:
    names = [*getattr(owner, "__dict__", ()), *getattr(owner, "__slots__", ())]
    for name in names:
        if not name.startswith("__") and hasattr(owner, name):
            yield name, _Variable(getattr(owner, name), partial(object.__setattr__, owner, name))


def _shared_variables(rule: Any) -> Iterator[tuple[str, _Variable]]:
    """Yield the data that a rule's code reaches without `self`, through its helpers too."""
    owner = _owner(rule.func if isinstance(rule, partial) else rule)
    waiting = [owner if isinstance(owner, FunctionType) else type(owner)]
    visited = set()
    while waiting:
        code = waiting.pop()
        if code in visited or code.__module__ != _module_of(rule):
            continue
        visited.add(code)
        if inspect.isclass(code):
            waiting += code.__bases__
        for name, variable in _variables_of(code):
            if isinstance(variable.value, FunctionType | type):
                waiting.append(variable.value)
            elif not _is_code(variable.value):
                yield name, variable


def _is_code(value: Any) -> bool:
    is_descriptor = hasattr(type(value), "__get__")
    return is_descriptor or inspect.ismodule(value) or inspect.isbuiltin(value)


def _variables_of(code: Any) -> Iterator[tuple[str, _Variable]]:
    """Yield the attributes of a class, or the globals, closure and defaults of a function."""
    label = code.__qualname__
    if inspect.isclass(code):
        for name, value in vars(code).items():
            if inspect.isfunction(value) or not name.startswith(("__", "_abc_")):
                yield f"{label}:{name}", _Variable(value, partial(setattr, code, name))
        return
    namespace = code.__globals__
    for name in sorted(_names_in(code.__code__) & namespace.keys()):
        yield f":{name}", _Variable(namespace[name], partial(namespace.__setitem__, name))
    for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
        assign = partial(setattr, cell, "cell_contents")
        with suppress(ValueError):  # it has not been assigned yet
            yield f"{label}:{name}", _Variable(cell.cell_contents, assign)
    yield f"{label}:defaults", _Variable(code.__defaults__, partial(setattr, code, "__defaults__"))


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _dump(value: Any) -> tuple[bytes, list[torch.Tensor]]:
    """Pickle a value, with its tensors apart: torch's own way to unpickle them can run code."""
    tensors: list[torch.Tensor] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if not isinstance(item, torch.Tensor):
                return None
            tensors.append(item.detach().clone())
            return len(tensors) - 1

    file = io.BytesIO()
    Pickler(file, protocol=4).dump(value)
    return file.getvalue(), tensors


def _digest(value: Any) -> bytes | None:
    """Return a hash of a value's contents, or None if they cannot be seen."""
    try:
        pickled, tensors = _dump(value)
        contents = [t.cpu().flatten().view(torch.uint8).numpy().tobytes() for t in tensors]
    except Exception:  # a user's class may raise anything
        return None
    return hashlib.sha256(b"".join([pickled, *contents])).digest()


class _DataUnpickler(pickle.Unpickler):
    """It builds only data, so that opening a checkpoint runs no code but the rule's."""

    def __init__(self, pickled: bytes, tensors: list[torch.Tensor], modules: set[str]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._tensors = tensors
        self._modules = modules

    def persistent_load(self, index: int) -> torch.Tensor:
        return self._tensors[index]

    def find_class(self, module: str, name: str) -> Any:
        if name in _DATA_TYPES.get(module, ()):
            return super().find_class(module, name)
        if module in self._modules:
            found = super().find_class(module, name)
            if inspect.isclass(found) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no plain data")
