"""Acting on a GPU for one half of the environments, while the other half steps.

Each half's actions come from a pass over all columns, with the same random draws, of which the
other half's results are dropped. That costs a GPU next to nothing, and every column gets the very
numbers that it would get in an ordinary step. So a run's result does not depend on this.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlgrad.envs.base import Step
from rlgrad.envs.host.group import EVEN, ODD, TURNS
from rlgrad.envs.host.subproc import SubprocEnvs
from rlgrad.nets.agent import Agent
from rlgrad.replay.networks import is_foreign
from rlgrad.rollout.actor import Actor
from rlgrad.rollout.storage import Decision, RolloutStorage
from rlgrad.system.stopwatch import Stopwatch


class Halves:
    """Plays the even and the odd environments in turns."""

    def __init__(self, envs: SubprocEnvs, actor: Actor, noise: torch.Generator) -> None:
        self._envs = envs
        self._actor = actor
        self._noise = noise
        self._decision = Decision(*map(torch.zeros_like, actor.example()))

    @staticmethod
    def suits(agent: Agent) -> bool:
        """Return whether it is on a GPU, has no memory, and surely treats each column alone."""
        return agent.device.type != "cpu" and not agent.state_size and not is_foreign(agent)

    def play(self, storage: RolloutStorage, rows: int, stopwatch: Stopwatch) -> None:
        """Add this many rows to the storage."""
        under_way = None
        for _ in range(rows):
            decision, outcome = storage.next_row()
            draws = self._noise.get_state()
            for turn in (EVEN, ODD):
                if under_way:
                    self._receive(turn, *under_way)
                    stopwatch.lap("environment")
                self._noise.set_state(draws)
                actions = self._actor.act(self._decision)
                _copy_columns(decision[:-1], self._decision[:-1], TURNS[turn])
                self._envs.send(actions, turn=turn)
                stopwatch.lap("inference")
            under_way = decision, outcome
        if under_way:
            for turn in (EVEN, ODD):
                self._receive(turn, *under_way)
            stopwatch.lap("environment")

    def _receive(self, turn: int, decision: Decision, outcome: Step) -> None:
        columns = TURNS[turn]
        step = self._envs.receive(turn)
        _copy_columns(outcome, step, columns)
        if step.truncated[columns].any():
            truncated = torch.zeros_like(step.truncated)  # the other half's are not final
            truncated[columns] = step.truncated[columns]
            self._actor.write_final_values(step._replace(truncated=truncated), self._decision)
            decision.final_values[columns] = self._decision.final_values[columns]


def _copy_columns(targets: Sequence[Tensor], sources: Sequence[Tensor], columns: slice) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[columns] = source[columns]
