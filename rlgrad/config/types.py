"""The types in which keys and data are declared: a key's role, its bounds, and kinds of dicts."""

from enum import Flag, auto
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


class Role(Flag):
    """What a key changes. Resuming, sweeps, reports and loading all go by this."""

    # Each key has one of these.
    LEARNING = auto()  # what is learned
    SCORE = auto()  # what a score means: a report never ranks runs that differ in it
    EVALUATION = auto()  # how the agent is scored
    MACHINE = auto()  # where the work is done
    RECORD = auto()  # only what is written down or shown
    INTERNAL = auto()  # what rlgrad notes for itself, which is no difference between runs
    # It may add any of these.
    RESUME = auto()  # a resumed run may change it, as it may EVALUATION, MACHINE and RECORD
    PLAY = auto()  # rlgrad-eval may change it, as it may every key of SCORE and EVALUATION
    AGENT = auto()  # it is built into the agent, whose weights may act differently without it
    SIZE = auto()  # it sets how much memory the network takes


LEARNING = Role.LEARNING
SCORE = Role.SCORE
EVALUATION = Role.EVALUATION
MACHINE = Role.MACHINE
RECORD = Role.RECORD
INTERNAL = Role.INTERNAL
RESUME = Role.RESUME
PLAY = Role.PLAY
AGENT = Role.AGENT
SIZE = Role.SIZE
# The other keys shape what a checkpoint holds, or what its contents mean.
RESUME_MAY_CHANGE = RESUME | EVALUATION | MACHINE | RECORD
EVAL_MAY_CHANGE = PLAY | SCORE | EVALUATION
WIDTH = LEARNING | AGENT | SIZE  # of a network's layers


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def with_dotted_keys(value: Any) -> Any:
    """Turn {"a": {"b": 1}} into {"a.b": 1}, since Hydra nests what the user writes with dots."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, inner in value.items():
        nested = with_dotted_keys(inner) if isinstance(inner, dict) else None
        flat |= {f"{key}.{name}": leaf for name, leaf in nested.items()} if nested else {key: inner}
    return flat


DOTTED = BeforeValidator(with_dotted_keys)
LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
_NUMBER = BeforeValidator(_refuse_bool)

Count = Annotated[int, Field(ge=1), _NUMBER]
TwoOrMore = Annotated[int, Field(ge=2), _NUMBER]
CountOrZero = Annotated[int, Field(ge=0), _NUMBER]
Shade = Annotated[int, Field(ge=0, le=255), _NUMBER]
Finite = Annotated[float, Field(allow_inf_nan=False), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), _NUMBER]
Share = Annotated[float, Field(gt=0, le=1, allow_inf_nan=False), _NUMBER]
Temperature = Annotated[float, Field(ge=0.01, le=1, allow_inf_nan=False), _NUMBER]


# The kinds of plain data that pass through the package.
Settings = dict[str, Any]  # a config or a part of one, nested or by dotted key
State = dict[str, Any]  # for a checkpoint
Row = dict[str, Any]  # of metrics, or of a table
Metrics = dict[str, float]  # of one update
Summary = dict[str, Any]  # as `summary.json` holds it
