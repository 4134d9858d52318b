"""Annotated types for config values. Their bounds are checked before a run starts."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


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
