"""From a checkpoint to its agent, on the CPU and in fp32."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from rlgrad.config.keys import (
    by_declared_key,
    declared_key,
    flatten,
    for_evaluation,
    role_of,
    unflatten,
)
from rlgrad.config.parsing import import_target, parse_config
from rlgrad.config.schema import Config
from rlgrad.config.types import EVAL_MAY_CHANGE, Settings
from rlgrad.envs.base import Envs
from rlgrad.envs.factory import has_agents, is_batched
from rlgrad.envs.make import env_factory, for_play, with_given_env
from rlgrad.envs.masks import MaskInInfo
from rlgrad.errors import InputError
from rlgrad.frontend.coercion import coerce_values
from rlgrad.nets.agent import Agent
from rlgrad.rollout.policy import InferencePolicy
from rlgrad.runs.checkpoints import check_has_agent, find_checkpoint, spaces_of
from rlgrad.runs.trust import check_trusted
from rlgrad.system.processes import usable_cores
from rlgrad.training.agents import build_stored_agent, check_opponent, fixed_opponent

_DEFAULT_EPISODES = 20
_KEEP = "Keep the observations, the actions and the network that the agent was trained with."


class Trained(NamedTuple):
    """A stored agent, with the config of its evaluation and where it came from."""

    agent: Agent
    config: Config
    file: Path
    steps: int

    def check_env_exists(self) -> None:
        """Refuse an environment or a wrapper that cannot be imported."""
        import_target("env", self.config.env)
        for wrapper in self.config.env.wrappers:
            import_target("env.wrappers", wrapper)

    def check_fits(self, env: Any) -> None:
        """Refuse an environment whose spaces are not the agent's."""
        if mismatch := self.agent.fitted_to(env).spaces.mismatch(env):
            raise InputError(
                f"The weights in {self.file} do not fit the environment: {mismatch}. {_KEEP}"
            )

    def check_envs(self, envs: Envs) -> None:
        """Refuse environments in which the agent or its opponent cannot play."""
        self.check_fits(envs.spaces)
        check_opponent(self.config, envs)


def load_trained(
    run: Path,
    checkpoint: str | None,
    trust: bool,
    overrides: Settings | None = None,
    env: Any = None,
    builds_env: bool = True,
    needs_trust: Collection[str] = ("env", "network"),
) -> Trained:
    """Load a run's agent. The algorithm and the optimizer are never imported."""
    if checkpoint and run.is_file():
        raise InputError(f"{run} is a checkpoint already. To choose {checkpoint}, give its run.")
    get_spaces = partial(spaces_of, trust=trust, env=env)
    file, state = find_checkpoint(run, checkpoint or "last", get_spaces)
    if not builds_env:  # only an evaluation can play a fixed policy
        check_has_agent(state, file)
    stored = parse_config(state["config"], components=())
    if not trust:
        check_trusted(stored, file, [*needs_trust, "policy"] if stored.policy else needs_trust)
    saved = for_evaluation(stored)
    # Only now may the environment be imported, to see what its arguments mean.
    values = _with_overrides(saved, coerce_values(overrides or {}, flatten(saved)))
    components = ("env", "network") if builds_env and env is None else ("network",)
    config = for_evaluation(with_given_env(parse_config(values, components), env))

    agent = build_stored_agent(config, state)
    if not agent.fits(state["agent"]):
        raise InputError(f"The weights in {file} do not fit the network. {_KEEP}")
    agent.restore(state)
    return Trained(agent, config, file, state["steps"])


def _with_overrides(saved: Config, overrides: Settings) -> Settings:
    for key in overrides:
        if key == "env" or not role_of(declared_key(key)) & EVAL_MAY_CHANGE:
            evals = [
                k for k in flatten(saved) if k.startswith("eval.") and role_of(k) & EVAL_MAY_CHANGE
            ]
            raise InputError(
                f"{key} cannot change an evaluation. Leave it out. These can: the environment's "
                f"own keys, such as env.sticky_actions, and {', '.join(evals)}."
            )
    if overrides.get("eval.episodes") == 0:
        raise InputError("eval.episodes=0: should be 1 or more.")
    processes = usable_cores() if saved.env.processes == "auto" else saved.env.processes
    defaults = {
        "seed": saved.seed + 1,  # the run's own would repeat its final evaluation
        "eval.episodes": saved.eval.episodes or _DEFAULT_EPISODES,
        "env.processes": min(processes, usable_cores()),  # it may come from a larger machine
    }
    if saved.eval.seed is not None:  # which would repeat the run's own episodes too
        defaults["eval.seed"] = overrides.get("seed", saved.eval.seed + 1)
    values: Settings = flatten(saved.model_dump()) | defaults
    return unflatten(values | by_declared_key(overrides, values))


class Player(InferencePolicy):
    """A trained agent, as `load_agent` returns it."""

    def __init__(self, trained: Trained, seed: int) -> None:
        super().__init__(trained.agent, trained.config.env, seed)
        self._trained = trained

    def make_env(self, **options: Any) -> Any:
        """Return an environment with the rules and the preprocessing of the run's evaluation.

        `options` replace its arguments, such as `render_mode="human"` or `sticky_actions=0.25`.
        """
        if options.get("render_mode") == "human":  # Atari only returns its pictures
            return gym.wrappers.HumanRendering(
                self.make_env(**options | {"render_mode": "rgb_array"})
            )
        self._trained.check_env_exists()
        make = env_factory(self._env, self._agent.env_statistics, self._env.num_envs)
        if has_agents(env := make(**options)):
            return for_play(env, self._env, make, fixed_opponent(self._trained.config, self._agent))
        if is_batched(env):
            return env
        if not options:
            self._trained.check_fits(env)
        if isinstance(box := env.action_space, Box) and box != self._agent.spaces.action_space:
            # The agent keeps to the bounds of its training, and these are others.
            env = gym.wrappers.TransformAction(env, lambda a: np.clip(a, box.low, box.high), box)
        return MaskInInfo(env) if self._agent.spaces.has_mask_method else env


def load_agent(
    run: str | os.PathLike[str],
    *,
    checkpoint: Literal["last", "best"] | None = None,
    seed: int = 0,
    trust: bool = False,
    env: Any = None,
) -> Player:
    """Load the agent in a checkpoint file, or in a run folder's last or best one.

    `seed` decides the actions that it draws. Without `trust`, someone else's run whose
    environment or network is code from outside rlgrad raises `InputError`. `env` is for a run
    whose environment was given to `make_config`. None is built before `make_env`.
    """
    trained = load_trained(Path(run).expanduser(), checkpoint, trust, env=env, builds_env=False)
    return Player(trained, seed)
