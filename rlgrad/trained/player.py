"""A trained agent for use from Python."""

import os
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym

from rlgrad.envs.kinds import has_agents, is_batched
from rlgrad.envs.masks import MaskInInfo
from rlgrad.experience.acting import Acting
from rlgrad.trained.loading import Trained, load_trained
from rlgrad.training.agents import fixed_opponent
from rlgrad.training.opening import env_factory, for_play


class Player(Acting):
    """What `load_agent` returns."""

    def __init__(self, trained: Trained, seed: int) -> None:
        super().__init__(trained.agent, trained.config.env, seed)
        self._trained = trained

    def make_env(self, **options: Any) -> Any:
        """An environment with the rules and the preprocessing of the run's evaluation.

        `options` replace its arguments, such as `render_mode="human"` or `sticky_actions=0.25`.
        """
        if options.get("render_mode") == "human":  # Atari only returns its pictures
            return gym.wrappers.HumanRendering(
                self.make_env(**options | {"render_mode": "rgb_array"})
            )
        self._trained.check_env_exists()
        make = env_factory(self._env, self._agent.env_statistics, self._env.num_envs)
        if has_agents(env := make(**options)):
            return for_play(env, self._env, make, fixed_opponent(self._trained.config))
        if is_batched(env):
            return env
        if not options:
            self._trained.check_fits(env)
        return MaskInInfo(env) if self._interface.has_mask_method else env


def load_agent(
    run: str | os.PathLike[str],
    *,
    checkpoint: Literal["last", "best"] | None = None,
    seed: int = 0,
    trust: bool = False,
    env: Any = None,
) -> Player:
    """The agent in a checkpoint file, or in a run folder's last or best one.

    `seed` decides the actions that it draws. Without `trust`, a run whose environment or network
    is code from outside rlgrad raises `InputError`. `env` is for a run whose environment was given
    to `make_config`. None is built before `make_env`, unless the checkpoint lacks its spaces.
    """
    trained = load_trained(Path(run).expanduser(), checkpoint, trust, env=env, builds_env=False)
    return Player(trained, seed)
