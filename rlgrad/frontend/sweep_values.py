"""The values of a swept override, such as `seed=0,1,2`: listed, counted, or as a distribution."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.types import Glob, Transformer

from rlgrad.errors import InputError
from rlgrad.frontend.arguments import CHOICE_KEYS, key_of, parse, read_command, rejoined
from rlgrad.frontend.presets import all_choices

SEARCH = "hydra/sweeper=optuna"


def with_choices_listed(arguments: Sequence[str]) -> list[str]:
    """Return the arguments with each `GROUP=glob(...)` or `GROUP=choice(...)` as a plain list."""
    # `read_command` quotes a name such as 2d_maze, and a stored command is read again.
    arguments = [a.replace("'", "") if key_of(a) in CHOICE_KEYS else a for a in rejoined(arguments)]
    calls = [a for a in arguments if a.partition("=")[2].startswith(("glob(", "choice("))]
    if not calls:
        return arguments
    folder = read_command([argument for argument in arguments if argument not in calls]).folder
    for call in calls:
        group = key_of(call)
        sweep = parse(call).value()
        if isinstance(sweep, Glob):
            names = sweep.filter(all_choices(group, folder))
            if not names:
                raise InputError(f"{call} matches no choice. --help lists the groups' choices.")
            arguments[arguments.index(call)] = f"{call.partition('=')[0]}={','.join(names)}"
        elif group in CHOICE_KEYS:
            arguments[arguments.index(call)] = joined(single_overrides(call))
    return arguments


def is_interval(override: str) -> bool:
    """Tell whether an override has a span of values that cannot be listed."""
    return parse(override).is_interval_sweep()


def count_values(override: str) -> int:
    """Count the values without listing them, which takes minutes for a long range."""
    parsed = parse(override)
    sweep: Any = parsed.value()
    if parsed.is_range_sweep():
        return max(0, math.ceil((sweep.stop - sweep.start) / (sweep.step or 1)))
    return len(sweep.list) if parsed.is_choice_sweep() else 1


def single_overrides(override: str) -> list[str]:
    """Return one override for each value: `seed=0,1` gives `seed=0` and `seed=1`."""
    parsed = parse(override)
    if not parsed.is_sweep_override():
        return [override]
    if parsed.is_interval_sweep():
        raise InputError(f"{override} needs {SEARCH}. Add that, or list values.")
    return [f"{parsed.get_key_element()}={value}" for value in parsed.sweep_string_iterator()]


def joined(overrides: Sequence[str]) -> str:
    """Return one override that has all the values of these, each once."""
    values: dict[str, str] = {}
    for single in (one for override in overrides for one in single_overrides(override)):
        values.setdefault(repr(parse(single).value()), single.partition("=")[2])
    return f"{overrides[-1].partition('=')[0]}={','.join(values.values())}"


def extremes(override: str) -> list[str]:
    """Return an override for each listed value, or for both ends of a range."""
    parsed = parse(override)
    sweep: Any = parsed.value()
    if parsed.is_interval_sweep() or parsed.is_range_sweep():
        ends = (sweep.start, sweep.end if parsed.is_interval_sweep() else sweep.stop)
        return [f"{parsed.get_key_element()}={end}" for end in ends]
    return single_overrides(override)


def shortened(override: str) -> str:
    """Return an override as a trial's folder names it, whose number keeps it unique anyway."""
    key, _, value = override.partition("=")
    key = key.rpartition(".")[2]
    with suppress(ValueError):
        if not value.isdecimal():
            return f"{key}={float(value):.3g}"
    return f"{key}={value}"


def distribution(override: str) -> Any:
    """Return the Optuna distribution that a swept override stands for."""
    from optuna import distributions  # here, since it is an extra

    parsed = parse(override)
    sweep: Any = parsed.value()
    if parsed.is_interval_sweep():
        bounds = [sweep.start, sweep.end]
        options = {"log": "log" in sweep.tags}
    elif parsed.is_range_sweep() and not sweep.shuffle:
        bounds = [sweep.start, sweep.stop]
        options = {"step": sweep.step}
    else:
        values: Any = list(parsed.sweep_iterator(Transformer.encode))
        return distributions.CategoricalDistribution(values)
    is_integer = all(isinstance(number, int) for number in [*bounds, *options.values()])
    kind: Any = distributions.IntDistribution if is_integer else distributions.FloatDistribution
    try:
        return kind(*bounds, **options)
    except ValueError as error:
        raise InputError(f"{override} cannot be searched: {error}") from None
