"""One thing that is wrong with a run, or worth knowing about it."""

from typing import NamedTuple

from rlgrad.diagnosis.history import Level


class Finding(NamedTuple):
    level: Level
    seen: str  # with the figure
    cause: str
    advice: str  # overrides first, where any can help
    is_a_guess: bool = False  # of the cause, which yields to any finding that knows better

    @property
    def message(self) -> str:
        return f"{self.seen}. {self.cause}. Try {self.advice}."
