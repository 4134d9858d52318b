"""The schema of a run's config. Default values live in `conf/`.

A default here is for the saved runs that are older than its key.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from rlgrad.component import Component, Section, options_schema
from rlgrad.errors import InputError
from rlgrad.options import Count, CountOrZero, Finite, Fraction, Positive, TwoOrMore
from rlgrad.validation import validate


class EnvConfig(Component):
    num_envs: Count
    processes: Count | Literal["auto"]
    render: bool
    clip_rewards: bool
    reward_scale: Positive
    target_score: Finite | Literal["auto"] | None


class NetworkConfig(Component):
    shared: bool
    init: Literal["orthogonal", "uniform"]


class OptimizerConfig(Component):
    lr: Positive
    schedule: Literal["constant", "linear"]
    warmup_steps: CountOrZero
    max_grad_norm: Positive | None


class DeviceConfig(Section):
    name: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["auto", "fp32", "bf16"]


class TrainConfig(Section):
    total_steps: Count
    total_episodes: Count | None
    max_episode_steps: Count | None
    stop_when_solved: bool
    stop_window: Count
    torch_threads: Count | Literal["auto"]


class EvalConfig(Section):
    episodes: CountOrZero
    greedy: bool
    max_episode_steps: Count
    every_steps: Count | None = None
    episodes_in_training: Count = 10
    video: bool = False
    video_steps: Count = 3000


class LogConfig(Section):
    every_steps: Count
    print_every_episodes: Count | None
    running_return_smoothing: Fraction


class CheckpointConfig(Section):
    every_steps: Count
    every_episodes: Count | None
    every_seconds: Positive | None = 120.0
    best_window: Count


class DiagnosticsConfig(Section):
    gradient_noise: bool
    groups: TwoOrMore


class Config(Section):
    seed: CountOrZero
    algo: Component
    env: EnvConfig
    network: NetworkConfig
    optimizer: OptimizerConfig
    device: DeviceConfig
    train: TrainConfig
    eval: EvalConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    diagnostics: DiagnosticsConfig

    def flat(self) -> dict[str, Any]:
        """As it is saved, by dotted key."""
        return flatten(self.model_dump(mode="json"))


# A network is handed the observation space and an optimizer the parameters.
_SUPPLIED_ARGUMENTS = {"algo": 0, "env": 0, "network": 1, "optimizer": 1}


def parse_config(
    values: Mapping[str, Any], components: Iterable[str] = tuple(_SUPPLIED_ARGUMENTS)
) -> Config:
    """Check plain values and freeze them. Raises `InputError` on the first faulty section.

    Only the `components` have their `_target_` imported and its options checked.
    """
    config = validate(Config, values)
    return config.model_copy(
        update={name: _check_options(name, getattr(config, name)) for name in components}
    )


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each key that differs. A missing key counts as None."""
    before, after = old.flat(), new.flat()
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """{"train": {"total_steps": 9}} -> {"train.total_steps": 9}. Deeper values stay whole."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_section = isinstance(value, Mapping)
        flat |= {f"{name}.{k}": v for k, v in value.items()} if is_section else {name: value}
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.partition(".")
        values[section] = {**values.get(section, {}), name: value} if name else value
    return values


def _check_options(name: str, component: Component) -> Component:
    try:
        target = component.locate()
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name}._target_={component.target} cannot be imported: {error}. "
            "Give the full name of an installed class or function."
        ) from error
    if not callable(target):
        raise InputError(f"{name}._target_={component.target} should be a class or a function.")
    schema = options_schema(target, _SUPPLIED_ARGUMENTS[name])
    checked = validate(schema, component.options, name, also_known=component.declared_keys())
    return component.model_copy(update={key: getattr(checked, key) for key in component.options})
