"""What a key's declaration says besides its type: the bounds of its value, and its role."""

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
    # It may add any of these.
    RESUME = auto()  # a resumed run may change it, as it may every key of the last three roles
    PLAY = auto()  # rlgrad-eval may change it, as it may every key of SCORE and EVALUATION
    AGENT = auto()  # it is built into the agent, whose weights may act differently without it
    SIZE = auto()  # it sets how much memory the network takes


LEARNING, SCORE, EVALUATION, MACHINE, RECORD, RESUME, PLAY, AGENT, SIZE = Role
WIDTH = LEARNING | AGENT | SIZE  # of a network's layers


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


_NUMBER = BeforeValidator(_refuse_bool)

Count = Annotated[int, Field(ge=1), _NUMBER]
TwoOrMore = Annotated[int, Field(ge=2), _NUMBER]
CountOrZero = Annotated[int, Field(ge=0), _NUMBER]
Shade = Annotated[int, Field(ge=0, le=255), _NUMBER]
Finite = Annotated[float, Field(allow_inf_nan=False), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), _NUMBER]
