"""Playing the environments with the current policy to fill a rollout."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlgrad.carry_over import CarryOver
from rlgrad.config import EnvConfig
from rlgrad.envs.episodes import Episode, episode_quotas
from rlgrad.envs.slot import Steps
from rlgrad.envs.vector import VectorEnv
from rlgrad.errors import TrainingError
from rlgrad.nets.agent import Agent
from rlgrad.rollout import FinishedReturns, Rollout, WholeEpisodes, Wish
from rlgrad.stopwatch import Stopwatch

_FIRST_ROWS_FOR_EPISODES = 256


class Collector:
    def __init__(self, envs: VectorEnv, agent: Agent, seed: int, config: EnvConfig) -> None:
        self.steps = 0
        self._envs, self._agent, self._config = envs, agent, config
        self._generator = torch.Generator().manual_seed(seed)
        self._storage: Rollout | None = None
        self._carry_over = CarryOver()

    @torch.no_grad()
    def collect(
        self, wish: Wish, most_steps: int, stopwatch: Stopwatch
    ) -> tuple[Rollout, list[Episode]]:
        """Play until the wish is met or `most_steps` are spent, whichever comes first."""
        slots = self._envs.num_envs
        if isinstance(wish, WholeEpisodes):
            episodes_left = episode_quotas(wish.count, slots).astype(float)
            self._reserve(_FIRST_ROWS_FOR_EPISODES)
        else:
            most_steps = min(most_steps, wish.steps * slots)
            episodes_left = np.full(slots, np.inf)
            self._reserve(math.ceil(most_steps / slots))

        episodes: list[Episode] = []
        last_step, t = self.steps + most_steps, 0
        while self.steps < last_step and (active := episodes_left > 0).any():
            storage = self._reserve(t + 1)
            actions = self._act(storage, t)
            stopwatch.lap("inference")
            steps = self._envs.step(actions, active)
            self._store_outcome(storage, t, steps)
            ended = steps["terminated"] | steps["truncated"]
            for slot in ended.nonzero()[0]:
                step = self.steps + int(active[: slot + 1].sum())
                episodes.append(Episode(step, *steps[["score", "length"]][slot].item()))
            episodes_left -= ended
            self.steps += int(active.sum())
            t += 1
            stopwatch.lap("environment")

        rollout = self._reserve(t).map(lambda tensor: tensor[:t])
        following = torch.cat([rollout.values[1:], self._value(self._envs.steps["obs"])[None]])
        rollout.next_values.copy_(torch.where(rollout.truncated, rollout.next_values, following))
        if isinstance(wish, WholeEpisodes):
            _drop_unfinished(rollout, self._envs.steps, episodes_left > 0)
        if isinstance(wish, FinishedReturns):
            rollout = self._carry_over.finished(rollout)
        stopwatch.lap("inference")
        return rollout, episodes

    def _act(self, storage: Rollout, t: int) -> NDArray[Any]:
        obs = storage.obs[t].copy_(torch.from_numpy(self._envs.steps["obs"]))
        policy, values = self._agent(obs)
        actions = policy.sample(self._generator)
        storage.actions[t] = actions
        storage.log_probs[t] = policy.log_prob(actions)
        storage.values[t] = values
        array: NDArray[Any] = actions.cpu().numpy()
        return array

    def _store_outcome(self, storage: Rollout, t: int, steps: Steps) -> None:
        for field in ("reward", "obs"):
            if steps[field].dtype.kind == "f" and not np.isfinite(steps[field]).all():
                raise TrainingError(
                    f"The environment's {field} was NaN or infinite after step {self.steps:,}."
                )
        rewards = steps["reward"].clip(-1, 1) if self._config.clip_rewards else steps["reward"]
        storage.rewards[t] = torch.from_numpy(rewards * self._config.reward_scale)
        storage.terminal[t] = torch.from_numpy(steps["return_ends"])
        storage.truncated[t] = torch.from_numpy(steps["truncated"])
        storage.last[t] = torch.from_numpy(steps["terminated"] | steps["truncated"])
        storage.valid[t] = torch.from_numpy(steps["active"])
        if steps["truncated"].any():
            final_obs = steps["final_obs"][steps["truncated"]]
            storage.next_values[t, storage.truncated[t]] = self._value(final_obs)

    def _value(self, obs: NDArray[Any]) -> Tensor:
        values: Tensor = self._agent(torch.tensor(obs, device=self._agent.device))[1]
        return values

    def _reserve(self, rows: int) -> Rollout:
        """The storage, with at least `rows` rows. A fixed horizon allocates it once."""
        if self._storage is None:
            self._storage = _empty_rollout(rows, self._envs.steps, self._agent.device)
        while len(self._storage.obs) < rows:
            self._storage = self._storage.followed_by(self._storage.map(torch.zeros_like))
        return self._storage

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "generator": self._generator.get_state(),
            "envs": self._envs.state_dict(),
            "carry_over": self._carry_over.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> int:
        """Returns the number of environments that had to restart their episode."""
        self.steps = state["steps"]
        self._generator.set_state(state["generator"])
        restarted = self._envs.load_state_dict(state["envs"])
        self._carry_over.load_state_dict(state["carry_over"], self._agent.device)
        self._carry_over.forget(restarted)
        return len(restarted)


def _empty_rollout(rows: int, steps: Steps, device: torch.device) -> Rollout:
    def like(field: str) -> Tensor:
        example = torch.from_numpy(steps[field])
        return torch.zeros(rows, *example.shape, dtype=example.dtype, device=device)

    return Rollout(
        obs=like("obs"),
        actions=like("action"),
        log_probs=like("reward"),
        values=like("reward"),
        next_values=like("reward"),
        rewards=like("reward"),
        terminal=like("return_ends"),
        truncated=like("truncated"),
        last=like("truncated"),
        valid=like("active"),
    )


def _drop_unfinished(rollout: Rollout, steps: Steps, unfinished: NDArray[np.bool_]) -> None:
    """Mask the episodes that the budget cut short: their returns are unknown."""
    just_ended = steps["terminated"] | steps["truncated"]
    for slot in (unfinished & ~just_ended).nonzero()[0]:
        rollout.valid[-steps["length"][slot] :, slot] = False
