"""The user's functions, which see each row of metrics and may steer the run."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from rlgrad.config.components import Component, instantiate_nested
from rlgrad.config.parsing import import_target
from rlgrad.config.schema import Config
from rlgrad.config.types import Row, State
from rlgrad.errors import InputError, TrainingError
from rlgrad.rollout.policy import InferencePolicy
from rlgrad.runs.folder import RunFolder
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import warn
from rlgrad.training.trainer import Trainer

Callback = Callable[[Row, "Run"], Any]


class Run:
    """A run as its callbacks see it."""

    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self._trainer = trainer
        self._folder = folder
        self.folder = folder.path
        self._agents: dict[int, _LiveAgent] = {}

    @property
    def steps(self) -> int:
        """The steps that the run has taken."""
        return self._trainer.steps

    @property
    def progress(self) -> float:
        """The spent share of the budget."""
        return self._trainer.progress

    @property
    def agent(self) -> Any:
        """The network that is being trained. It can also `act`, without disturbing the run."""
        if self.steps not in self._agents:  # seeded for each step, so a resumed run draws the same
            config = self._trainer.config
            agent = self._trainer.agent
            seed = derive_seed(config.seed, Stream.CALLBACKS, self.steps)
            self._agents = {self.steps: _LiveAgent(agent, config.env, seed)}
        return self._agents[self.steps]

    def log(self, metrics: Row) -> None:
        """Add a row at the current step. No callback is shown that row."""
        self._folder.log(self.steps, dict(map(_as_metric, metrics.items())))

    def stop(self, reason: str = "a callback stopped it") -> None:
        """Make the run evaluate, and end as finished with the reason as its `gave_up`."""
        self._trainer.stop_rule.state.reason = reason

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Return what each training environment's method returns, or its attribute holds."""
        return self._trainer.collector.envs.call(name, args, kwargs)


class _LiveAgent(InferencePolicy):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._agent, name)

    def __call__(self, *inputs: Any) -> Any:
        return self._agent(*inputs)


def _as_metric(item: tuple[Any, Any]) -> tuple[str, float]:
    name, value = item
    if not isinstance(name, str) or name in ("", "step"):
        raise TrainingError(f"run.log cannot take the name {name!r}. Use one such as 'my/value'.")
    try:
        return name, float(value.item() if hasattr(value, "item") else value)
    except (RuntimeError, TypeError, ValueError):
        raise TrainingError(f"run.log: {name} is {value!r:.60}. Give one number.") from None


class Callbacks:
    """The callbacks that the config names, and then those that were given from Python."""

    def __init__(self, config: Config, given: Iterable[Callback] | Callback | None = None) -> None:
        if not isinstance(given, Iterable):
            given = [] if given is None else [given]
        self._all = [*map(_made, config.train.callbacks), *given]
        for callback in self._all:
            _check(callback)
        self._names = _numbered(self._all)
        # The config does not name these, so the summary does, for a report to tell runs apart.
        self.from_python = self._names[len(config.train.callbacks) :]
        self._rows: list[Row] = []
        self._unclaimed: State = {}  # the states of those that a resumed run lacks

    def __bool__(self) -> bool:
        return bool(self._all)

    def warn_of_missing(self) -> None:
        """Warn if a resumed run lacks callbacks that it was given from Python."""
        if missing := [name for name in self.from_python if name not in self._names]:
            warn(
                f"The run goes on without its callbacks {', '.join(missing)}. To keep them, give "
                "them again: rlgrad.resume(RUN, callbacks=[...])."
            )

    def add(self, step: int, metrics: Row) -> None:
        """Keep a row for the next `show`."""
        if self._all:
            finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
            self._rows.append({"step": step, **finite})

    def show(self, run: Run) -> None:
        """Call each with the rows that were added: the first rank's, so that all decide alike."""
        if self._all:
            ranks = run._trainer.ranks
            rows = ranks.all_gather(self._rows)[0]
            self._rows = []
            for row in rows:
                for callback in self._all:
                    callback(dict(row), run)
            for reason in ranks.all_gather(run._trainer.stop_rule.state.reason):
                if reason:
                    run.stop(reason)

    def state_dict(self) -> State:
        """Return the states of the callbacks that have one."""
        return self._unclaimed | {name: o.state_dict() for name, o in self._stateful().items()}

    def load_state_dict(self, state: State) -> None:
        """Give each callback the state that was saved under its name."""
        self._unclaimed = dict(state)
        for name, owner in self._stateful().items():
            if name in state:
                owner.load_state_dict(self._unclaimed.pop(name))

    def _stateful(self) -> dict[str, Any]:
        owners = zip(self._names, map(_owner, self._all), strict=True)
        return {name: owner for name, owner in owners if hasattr(owner, "state_dict")}


def _made(component: Component) -> Any:
    """A `_target_` makes the callback, or is one itself if it still lacks `row` and `run`."""
    target = import_target("train.callbacks", component)
    options = instantiate_nested(component.options)
    is_open = options.pop("_partial_", False)
    if not is_open and (fault := _binding_fault(target, **options)) is None:
        return target(**options)
    if is_open or not (inspect.isclass(target) or _binding_fault(target, 0, 0, **options)):
        return partial(target, **options)
    raise InputError(f"train.callbacks: {component.target} cannot be made: {fault}.")


def _check(callback: Any) -> None:
    if inspect.isclass(callback):
        raise InputError(f"The callback {callback.__name__} is a class. Give an instance of it.")
    if not callable(callback) or _binding_fault(callback, 0, 0):
        raise InputError(f"The callback {callback!r:.60} should be callable as f(row, run).")
    owner = _owner(callback)
    if hasattr(owner, "state_dict") != hasattr(owner, "load_state_dict"):
        raise InputError(
            f"The callback {_name(callback)} needs both state_dict() and load_state_dict(state)."
        )


def _binding_fault(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str | None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:  # some built-in functions have no signature
        pass
    return None


def _owner(callback: Any) -> Any:
    return callback.__self__ if inspect.ismethod(callback) else callback


def _name(callback: Any) -> str:
    named = _owner(callback.func if isinstance(callback, partial) else callback)
    return str(getattr(named, "__name__", type(named).__name__))


def _numbered(callbacks: Sequence[Any]) -> list[str]:
    """A saved state finds its callback by name, so others may be added or left out."""
    names = list(map(_name, callbacks))
    counts = (names[:index].count(name) for index, name in enumerate(names))
    return [f"{name} {n + 1}" if n else name for name, n in zip(names, counts, strict=True)]
